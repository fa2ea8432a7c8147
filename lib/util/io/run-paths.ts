/** The name of `serve`'s socket, lock and record. An on-demand daemon's name is a digest. */
export const SERVE_DAEMON_NAME = "serve";

export function getRunDirectory(home: string): string {
  return `${home}/run`;
}

/** The path of the record, lock or socket of the daemon `name`. */
export function getRunFilePath(home: string, name: string, extension: "json" | "lock" | "sock"): string {
  return `${getRunDirectory(home)}/${name}.${extension}`;
}
