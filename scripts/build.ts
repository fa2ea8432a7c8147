// Builds dist/chatcli. $BUILD_CACHE_DIR replaces dist/cache, so that several checkouts can share one build.
import { join } from "node:path";
import { BINARY_PATH, compileBinaryCached, formatFileSize, PROJECT_ROOT } from "./build/compile.ts";

const cacheDirectory = process.env.BUILD_CACHE_DIR || join(PROJECT_ROOT, "dist/cache");
await compileBinaryCached(BINARY_PATH, join(cacheDirectory, "chatcli-build"));
// stdout belongs to the calling script: `npm run demo` prints a result there, and `npm pack` a file name.
process.stderr.write(`Built dist/chatcli (${formatFileSize(BINARY_PATH)})\n`);
