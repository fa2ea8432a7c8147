// Replaces the SDK's `_shims` module in the binary. Only the validator differs: the default, ajv, generates code,
// which `disallowCodeGenerationFromStrings` forbids.
export { default as process } from "node:process";
export { CfWorkerJsonSchemaValidator as DefaultJsonSchemaValidator } from "@modelcontextprotocol/client/validators/cf-worker";

export const CORS_IS_POSSIBLE = false;
