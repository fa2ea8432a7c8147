import { VERSION } from "../../lib/util/version.ts";
import { renderOverview } from "./overview.ts";

/** Returns the exit code. A bare `--help` or `--version` is handled here, without loading the parser. */
export async function main(argv: string[]): Promise<number> {
  const [firstWord] = argv;
  if (argv.length === 1 && (firstWord === "--help" || firstWord === "-h" || firstWord === "--version")) {
    console.log(firstWord === "--version" ? VERSION : renderOverview().trimEnd());
    return 0;
  }
  if (firstWord === "__demo") {
    const { serveDemo } = await import("../demo.ts");
    await serveDemo();
    return 0;
  }
  const { runCommandLine } = await import("./run.ts");
  return runCommandLine(argv, { ...process.env });
}
