import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { findArgumentCredentials, findCredentials, redactToolArguments } from "../../lib/config/secrets/credentials.ts";
import { redactAddress, redactEntry } from "../../lib/config/secrets/display.ts";
import { createCredentialRedactor } from "../../lib/config/secrets/redactor.ts";
import { parseExactJson } from "../../lib/util/json/values.ts";

const RANDOM_KEY = "q7Xk29fJq0zPb4Lm8Rt1Vw6Y";
const UUID = "550e8400-e29b-41d4-a716-446655440000";

test.each([
  ["NAMESPACE", "production"],
  ["DATA_DIR", "/srv/uploads"],
  ["ANYTHING", "/home/me/Documents/projects2024"],
  ["PROJECT_ID", "48151623"],
  ["WORKSPACE", UUID],
  ["WORKSPACE_ID", RANDOM_KEY],
  ["GIT_COMMIT", "24624fb480e6c313a1d699399658a78f8b4c36d9"],
  ["DB_USER", "reporting"],
  ["GIT_AUTHOR", "ada-lovelace"],
  ["KEYBOARD", "dvorak-left"],
  ["JIRA_PROJECT_KEY", "PLATFORM"],
  ["TOKEN_FILE", "/run/secrets/token"],
  ["GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/account.json"],
  ["MAX_TOKENS", "128000"],
  ["AUTH_TYPE", "kerberos"],
  ["AUTH_REALM", "production"],
  ["AZURE_KEY_VAULT", "production"],
  ["MODEL", "claude-3-5-sonnet-20241022"],
  ["IMAGE", "ghcr.io/acme/mcp-server:v1.20"],
  ["IMAGE", "python:3.12-slim@sha256:0a1b"],
  ["PACKAGE", "npm:@acme/mcp-server@1.2.3"],
  ["SERVICE", "sk-learn-pipeline"],
  ["API_URL", "http://localhost:3000/@me/v1?region=eu-west-1"],
  ["X-Tenant", "acme-corporation"],
])("%s=%s is not a credential", (name, value) => {
  expect(findCredentials(name, value)).toEqual([]);
});

test.each([
  ["DB_PASSWORD", "swordfish", "***"],
  ["PGPASSWORD", "/swordfish", "***"],
  ["DB_PASSWORD_ROOT", "swordfish", "***"],
  ["VAULT_SECRET_ID", UUID, "***"],
  ["MYSQL_PWD", "swordfish", "***"],
  ["apiKey", "swordfish", "***"],
  ["API_KEY_2", "swordfish", "***"],
  ["GITHUB_PAT", "swordfish", "***"],
  ["AWS_SECRET_ACCESS_KEY", `/${RANDOM_KEY}/a1B2`, "***"],
  ["ANYTHING", RANDOM_KEY, "***"],
  ["ACCOUNT_ID", "ghp_0123456789abcdefghij", "***"],
  ["SLACK_WEBHOOK_URL", "https://chat.example.com/in/abc", "***"],
  ["CHAT_URL", "https://hooks.slack.com/services/T0/B0/abc", "***"],
  ["DATABASE_URL", "postgresql://app:s3cr%40t-pw@db/app", "postgresql://app:***@db/app"],
  ["DSN", "app:swordfish@tcp(db:3306)/app", "app:***@tcp(db:3306)/app"],
  ["ODBC", "Server=db;Uid=reporting;Pwd=swordfish;", "Server=db;Uid=reporting;Pwd=***;"],
  ["ODBC", "Server=db;Password=/swordfish;", "Server=db;Password=***;"],
  ["SCRIPT", "run --api-key swordfish --project platform", "run --api-key *** --project platform"],
  ["URL", "https://example.com/v1?team=platform&api_key=swordfish", "https://example.com/v1?team=platform&api_key=***"],
  ["URL", `https://example.com/s/${RANDOM_KEY}/mcp`, "https://example.com/s/***/mcp"],
  ["HEADERS", '{"X-Api-Key": "swordfish", "Version": "2022-06-28"}', '{"X-Api-Key": "***", "Version": "2022-06-28"}'],
])("%s=%s is redacted to %s", (name, value, expected) => {
  expect(createCredentialRedactor(findCredentials(name, value))(value)).toBe(expected);
});

test("a password is found when the address has a second @", () => {
  expect(findCredentials("", "postgres://app:swordfish@db/app?role=me@corp")).toContain("swordfish");
});

test("a credential is redacted in its form encoding", () => {
  expect(createCredentialRedactor(["open sesame!"])("user=me&pw=open+sesame%21")).toBe("user=me&pw=***");
});

test("the parts of a header are redacted when they appear alone", () => {
  const credentials = [
    ...findCredentials("Authorization", "Bearer swordfish"),
    ...findCredentials("Cookie", "sid=abcdefgh; region=eu-west-1"),
  ];
  expect(createCredentialRedactor(credentials)("swordfish abcdefgh eu-west-1")).toBe("*** *** eu-west-1");
});

test("a program's arguments are named by their flags", () => {
  const args = "--api-key first1 --token=second2 -e DB_PASS=third3 --env=API_KEY=fourth4 --project platform /srv/data";
  const redact = createCredentialRedactor(findArgumentCredentials([...args.split(" "), "X-Api-Key: fifth5"]));
  expect(redact("first1 second2 third3 fourth4 fifth5 platform /srv/data")).toBe(
    "*** *** *** *** *** platform /srv/data",
  );
});

test.each([
  ['{"pin": 123456, "id": 91234567, "ratio": 0.123456}', '{"pin": "***", "id": 91234567, "ratio": 0.123456}'],
  ['[1.10, "pin 123456."]', '[1.10, "pin ***."]'],
  [String.raw`{"key": "a\u0026b\/cdef"}`, '{"key": "***"}'],
  [String.raw`{"inner": "{\"pin\":123456}"}`, String.raw`{"inner": "{\"pin\":\"***\"}"}`],
  ["pin 123456, order 91234567", "pin ***, order 91234567"],
])("%s is redacted to %s", (text, expected) => {
  expect(createCredentialRedactor(["123456", "a&b/cdef"])(text)).toBe(expected);
});

test.each([
  ["root:root@db, password=root, --token root", "root:***@db, password=***, --token ***"],
  [
    "root logged in; 1234 rows; password=rooted; token 12345",
    "root logged in; 1234 rows; password=rooted; token 12345",
  ],
  ["k7x2 is not k7x2y", "*** is not k7x2y"],
  ['{"user": "root", "dbPassword" : "root", "id": 1234}', '{"user": "root", "dbPassword" : "***", "id": 1234}'],
  ['{"pin": 1234, "tags": ["token", "root"]}', '{"pin": "***", "tags": ["token", "root"]}'],
])("with short credentials, %s is redacted to %s", (text, expected) => {
  expect(createCredentialRedactor(["root", "1234", "k7x2", ""])(text)).toBe(expected);
});

test("redacted JSON is valid for any credential, and no string in it holds the credential", async () => {
  const credentialArbitrary = fc.stringMatching(/^[an1"\\,:{} ]{6,9}$/);
  const property = fc.property(credentialArbitrary, fc.jsonValue(), (credential, other) => {
    const json = JSON.stringify({ other, secret: `<${credential}>`, pin: 111111111 }, null, 1);
    expect(JSON.parse(createCredentialRedactor([credential])(json)).secret).toBe("<***>");
  });
  await fc.assert(property, { seed: 3, numRuns: 300 });
});

test("tool arguments lose credentials by name, shape and known value, and keep the rest", () => {
  const args = parseExactJson(`{"path": "/srv/a.txt", "key": "user:1", "id": 1790123456789012345, "password": "abc",
    "fields": [{"name": "Password", "value": "abc"}, {"name": "City", "value": "Lisbon"}], "auth": {"user": "me"},
    "command": "curl -H 'Authorization: Bearer abc123def' postgres://me:swordfish@db", "note": "is known-value"}`);
  expect(JSON.stringify(redactToolArguments(args, ["known-value"]))).toBe(
    '{"path":"/srv/a.txt","key":"user:1","id":1790123456789012345,"password":"***",' +
      '"fields":[{"name":"Password","value":"***"},{"name":"City","value":"Lisbon"}],"auth":"***",' +
      `"command":"curl -H 'Authorization: ***' postgres://me:***@db","note":"is ***"}`,
  );
});

test("an entry is shown without a credential that is misplaced in auth or header", () => {
  const validSpecs = [{ auth: "oauth" }, { auth: { type: "header", header: "X-Key" } }];
  expect(validSpecs.map((spec) => redactEntry({ spec }))).toEqual(validSpecs);
  const spec = { auth: "Bearer swordfish", header: "X-Key: swordfish" };
  expect(redactEntry({ spec })).toEqual({ auth: "***", header: "***" });
});

test.each([
  [["-m", "mcp_server_git"], "mcp_server_git"],
  [["--from", "postgres-mcp==0.3.0"], "postgres-mcp==0.3.0"],
  [["--header", "Authorization: Bearer ${TOKEN}"], "Authorization: Bearer ${TOKEN}"],
  [["-H", "X-Key: swordfish"], "X-Key: ***"],
  [["--header", "Swordfish=x"], "***"],
  [["--password", "Swordfish: ${SUFFIX}"], "***"],
])("the last of the arguments %j is shown as %s", (args, expected) => {
  expect(redactEntry({ spec: { args } })).toEqual({ args: [args[0], expected] });
});

test.each([
  ["postgres://me:a?b@c@db/app?role=me@corp&password=x", "postgres://me:***@db/app?role=***&password=***"],
  ["https://example.com:8443?user=me@corp&key=x", "https://example.com:8443?user=***&key=***"],
  ["sqlserver://db:1433;user=me;password=x", "sqlserver://db:1433;***"],
  ["https://hooks.example.com/v1beta/T0/B0/xYz", "https://hooks.example.com/v1beta/***/***/***"],
  ["https://${env:TOKEN}@example.com/${TEAM}/mcp", "https://${env:TOKEN}@example.com/${TEAM}/mcp"],
  ["${URL:-https://example.com/mcp}", "${URL:-https://example.com/mcp}"],
])("the address %s is shown as %s", (address, expected) => {
  expect(redactAddress(address)).toBe(expected);
});

test("a flag in a tool's arguments names the word after it", () => {
  const args = { argv: ["--password", "swordfish", "--token", "--verbose"], command: "login --password swordfish" };
  expect(redactToolArguments(args)).toEqual({
    argv: ["--password", "***", "--token", "--verbose"],
    command: "login --password ***",
  });
});

test.each(["a", "--token ", "token=", "://a:", "Bearer ", "sk-", "eyJ", "http://", "/a", '\\"', "1"])(
  "a megabyte of %j is redacted in linear time",
  (unit) => {
    const startTime = performance.now();
    redactToolArguments({ content: unit.repeat(2 ** 20 / unit.length) }, ["known-value"]);
    expect(performance.now() - startTime).toBeLessThan(5000);
  },
);
