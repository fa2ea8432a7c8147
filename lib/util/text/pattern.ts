/** Whether `pattern`, in which `*` matches any characters, matches the whole of `name`. */
export function matchesPattern(pattern: string, name: string): boolean {
  const [prefix = "", ...infixes] = pattern.split("*");
  const suffix = infixes.pop();
  if (suffix === undefined) return pattern === name;
  if (!name.startsWith(prefix)) return false;
  let offset = prefix.length;
  for (const infix of infixes) {
    offset = name.indexOf(infix, offset);
    if (offset < 0) return false;
    offset += infix.length;
  }
  return name.length - suffix.length >= offset && name.endsWith(suffix);
}
