import { afterEach } from "bun:test";
import { runCleanups } from "./cleanup.ts";

afterEach(() => runCleanups(), 60_000);
