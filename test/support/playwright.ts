import { join } from "node:path";
import { PROJECT_ROOT } from "./test-environment.ts";

const CHROMIUM_PATH = Bun.which("chromium");
/** A command prefix that runs a program in a new network namespace with only a loopback interface. */
export const NETWORK_NAMESPACE_COMMAND = [
  "unshare",
  "--map-root-user",
  "--net",
  "sh",
  "-c",
  'ip link set lo up && exec "$@"',
  "sh",
];

/** True if `chromium` is installed and this user can create a network namespace. */
export const HAS_BROWSER = Boolean(
  CHROMIUM_PATH && Bun.which("unshare") && Bun.spawnSync([...NETWORK_NAMESPACE_COMMAND, "true"]).success,
);

/** Creates a config entry for @playwright/mcp. Its namespace cannot reach the test's ports: use `data:` URLs. */
export const createPlaywrightEntry = (...flags) => ({
  command: NETWORK_NAMESPACE_COMMAND[0],
  args: [
    ...NETWORK_NAMESPACE_COMMAND.slice(1),
    "node",
    join(PROJECT_ROOT, "node_modules/@playwright/mcp/cli.js"),
    ...["--headless", "--isolated", "--no-sandbox", "--executable-path", CHROMIUM_PATH, ...flags],
  ],
});
