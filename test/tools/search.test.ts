import { expect, test } from "bun:test";
import { searchTools } from "../../lib/tools/search.ts";

const ITEMS = [
  ["files", "read_file", "Reads a file at a path."],
  ["files", "listDirectory", "Lists the entries of a directory."],
  ["github", "create_issue", "Opens an issue in a repository."],
  ["github", "delete_branch", "Deletes a branch."],
  ["web", "fetch", "Downloads a URL."],
  ["web", "capture", "Takes a picture of the page.", { properties: { kind: { enum: ["screenshot", "pdf"] } } }],
  ["trains", "tickets", "查询余票信息"],
  ["odd", "nothing", { not: "text" }, 7],
].map(([server, name, description, inputSchema]) => ({ server, tool: { name, description, inputSchema } }));
const findToolNames = (query, limit = 10) => searchTools(ITEMS, query, limit).map(({ tool }) => tool.name);

test.each([
  ["creating issues", "create_issue"],
  ["list a folder", "listDirectory"],
  ["remove", "delete_branch"],
  ["repo", "create_issue"],
  ["dierctory", "listDirectory"],
  ["screenshot", "capture"],
  ["trains", "tickets"],
  ["余票", "tickets"],
  ["https://example.com/github/issue", "fetch"],
  ["/home/github/branch.txt", "read_file"],
])("%s finds %s first", (query, name) => {
  expect(findToolNames(query)[0]).toBe(name);
});

test("only matches are returned, up to the limit", () => {
  expect([findToolNames("zebra"), findToolNames("?!"), searchTools([], "file", 5)]).toEqual([[], [], []]);
  expect([findToolNames("feed a zebra"), findToolNames("delete a zebra")]).toEqual([[], ["delete_branch"]]);
  expect([findToolNames("github").length, findToolNames("github", 1).length]).toEqual([2, 1]);
});
