import { fs } from "../io/builtin-fs.ts";

/**
 * The attributes that a server inherits from its parent process, and that cannot be set per child. Callers that differ
 * in any of them need different daemons. The keys appear in warnings.
 */
export type ProcessAttributes = Record<"user" | "network" | "certificates" | "sandbox" | "limits" | "CI job", string>;

/** The runtime reads these once, for every connection that its process makes. */
const CERTIFICATE_VARIABLES = [
  "SSL_CERT_FILE",
  "SSL_CERT_DIR",
  "NODE_EXTRA_CA_CERTS",
  "NODE_USE_SYSTEM_CA",
  "NODE_TLS_REJECT_UNAUTHORIZED",
];
/** The only indication of a sandbox on macOS. */
const SANDBOX_VARIABLES = ["CODEX_SANDBOX", "SANDBOX_RUNTIME", "SANDBOX", "APP_SANDBOX_CONTAINER_ID"];
/** A runner kills a job's processes when the job ends. */
const CI_JOB_VARIABLES = [
  "RUNNER_TRACKING_ID",
  "GITHUB_RUN_ID",
  "GITHUB_RUN_ATTEMPT",
  "GITHUB_JOB",
  "CI_JOB_ID",
  "BUILDKITE_JOB_ID",
  "CIRCLE_WORKFLOW_JOB_ID",
  "SYSTEM_JOBID",
  "BUILD_TAG",
];

/** Returns an empty string on a system without /proc. */
function readProcSelf(read: (path: string, encoding: "latin1") => string, name: string): string {
  try {
    return read(`/proc/self/${name}`, "latin1");
  } catch {
    return "";
  }
}

export function getProcessAttributes(env: Record<string, string | undefined>): ProcessAttributes {
  const joinEnvValues = (names: string[]): string => names.map((name) => env[name]).join("\0");
  const status = readProcSelf(fs.readFileSync, "status");
  const getStatusField = (name: string): string => {
    const start = status.indexOf(`\n${name}:`);
    return start < 0 ? "" : status.slice(start, status.indexOf("\n", start + 1));
  };
  const readNamespace = (name: string): string => readProcSelf(fs.readlinkSync, `ns/${name}`);
  return {
    user: `${process.getuid?.()} ${process.getgid?.()} ${getStatusField("Groups")} ${readNamespace("user")}`,
    network: readNamespace("net"),
    certificates: joinEnvValues(CERTIFICATE_VARIABLES),
    sandbox: [
      ...["mnt", "pid"].map(readNamespace),
      ...["NoNewPrivs", "Seccomp", "Seccomp_filters", "CapEff"].map(getStatusField),
      joinEnvValues(SANDBOX_VARIABLES),
    ].join(),
    limits: `${process.getBuiltinModule("node:os").getPriority()} ${readProcSelf(fs.readFileSync, "limits")}`,
    "CI job": joinEnvValues(CI_JOB_VARIABLES),
  };
}
