import manifest from "../../package.json" with { type: "json" };

declare const CHATCLI_BUILD: string | undefined;

export const VERSION: string = manifest.version;

/** Unique to each compiled binary. Empty when running from source. */
export const BUILD_ID: string = typeof CHATCLI_BUILD === "string" ? CHATCLI_BUILD : "";

/** The only other supported runtime is Bun. */
export const IS_DENO: boolean = typeof Bun === "undefined";
