import { getProcessAttributes, type ProcessAttributes } from "./attributes.ts";

export type Env = Record<string, string | undefined>;

/** The properties of an invocation that determine its servers, and how they are started. */
export interface Caller {
  env: Env;
  cwd: string;
  umask: number;
  confinement: ProcessAttributes;
  /** The absolute path of the state directory. */
  home: string;
  /** The one config file, from `--mcp-config` or `CHATCLI_MCP_CONFIG`, as an absolute path. */
  configFile?: string;
  /** From `--session` or `CHATCLI_SESSION`. */
  session?: string;
  /** Whether `restoreScope` restored a `CHATCLI_SCOPE` that a trigger run's agent had removed. */
  rescoped?: boolean;
  /** The text of each pipe that an entry names as its `envFile`. Only the caller's own process may read a pipe. */
  pipes?: Record<string, string>;
}

// Does not use node:path, whose load time is measurable in a warm call.
function toAbsolutePath(cwd: string, path: string): string {
  return path.startsWith("/") ? path : `${cwd}/${path.startsWith("./") ? path.slice(2) : path}`;
}

export function createCaller(env: Env, cwd: string, flags: { config?: string; session?: string } = {}): Caller {
  const config = flags.config || env.CHATCLI_MCP_CONFIG;
  return {
    env,
    cwd,
    umask: process.umask(),
    confinement: getProcessAttributes(env),
    home: toAbsolutePath(cwd, env.CHATCLI_HOME || `${env.HOME ?? ""}/.chatcli`),
    configFile: config ? toAbsolutePath(cwd, config) : undefined,
    session: flags.session || env.CHATCLI_SESSION || undefined,
  };
}

/** Relative to the home. See scope.ts. */
export const SCOPES_DIRECTORY = "chatcli-scopes";

/** Whether the caller is a trigger run's agent, which may do only what the run's token allows. */
export function isScoped({ env }: Caller): boolean {
  return env.CHATCLI_SCOPE !== undefined;
}
