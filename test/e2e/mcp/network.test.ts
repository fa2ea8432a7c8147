import { expect, test } from "bun:test";
import { getProxyUrl } from "../../../lib/util/net/fetch.ts";
import { createCertificateAuthority, startProxy } from "../../support/mocks/network.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { allocatePort } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const ECHO_CALL = "call web echo message=hi --direct";

async function expectNotSent(testEnv, env, ...expectedTexts) {
  const { exitCode, stderr } = await testEnv.run(ECHO_CALL, { env });
  for (const text of expectedTexts) expect(stderr).toContain(text);
  expect(exitCode).toBe(4);
  return stderr;
}

test("a private certificate authority is rejected with the cause, and trusted through SSL_CERT_FILE, also by a daemon", async () => {
  const { ca, tls } = createCertificateAuthority();
  const server = await startStubHttpServer({ tls });
  const testEnv = new TestEnvironment({ web: { url: server.url } });
  await expectNotSent(testEnv, {}, "TLS certificate is not trusted", "SSL_CERT_FILE");
  await expectNotSent(
    testEnv,
    { SSL_CERT_FILE: testEnv.write("other.pem", createCertificateAuthority().ca) },
    "not trusted",
  );
  expect(server.requests).toEqual([]);
  expect(
    await testEnv.runSuccessfully("call web echo message=hi", { env: { SSL_CERT_FILE: testEnv.write("ca.pem", ca) } }),
  ).toBe("hi");
});

test("other TLS failures name their cause", async () => {
  const [validAuthority, expiredAuthority] = [createCertificateAuthority(), createCertificateAuthority(-1)];
  const testEnv = new TestEnvironment();
  const cases = [
    [
      (await startStubHttpServer({ tls: validAuthority.tls })).url.replace("127.0.0.1", "localhost"),
      validAuthority,
      "for another host",
    ],
    [(await startStubHttpServer({ tls: expiredAuthority.tls })).url, expiredAuthority, "expired or not yet valid"],
    [(await startStubHttpServer()).url.replace("http:", "https:"), validAuthority, "TLS handshake failed"],
  ];
  for (const [url, { ca }, expectedTexts] of cases) {
    testEnv.writeServers({ web: { url } });
    await expectNotSent(testEnv, { SSL_CERT_FILE: testEnv.write("ca.pem", ca) }, expectedTexts);
  }
});

test("an unusable SSL_CERT_FILE is a configuration error, for HTTPS only", async () => {
  const testEnv = new TestEnvironment({
    web: { url: (await startStubHttpServer({ tls: createCertificateAuthority().tls })).url },
  });
  for (const SSL_CERT_FILE of ["missing.pem", testEnv.write("junk.pem", "junk")])
    expect(await testEnv.run(ECHO_CALL, { env: { SSL_CERT_FILE } })).toMatchObject({
      exitCode: 3,
      stderr: expect.stringMatching(/SSL_CERT_FILE/),
    });
  testEnv.writeServers({ web: { url: (await startStubHttpServer()).url } });
  expect(await testEnv.runSuccessfully(ECHO_CALL, { env: { SSL_CERT_FILE: "missing.pem" } })).toBe("hi");
});

test.each(["https", "http"])("%s goes through a proxy, with its password", async (scheme) => {
  const { ca, tls } = createCertificateAuthority();
  const server = await startStubHttpServer(scheme === "https" ? { tls } : {});
  const proxy = await startProxy(server.port, "me:s3cr@t-word");
  const testEnv = new TestEnvironment({ web: { url: `${scheme}://mcp.test/mcp` } });
  const createProxyEnv = (userInfo) => ({
    [`${scheme.toUpperCase()}_PROXY`]: `http://${userInfo}@${proxy.host}`,
    SSL_CERT_FILE: testEnv.write("ca.pem", ca),
  });
  expect(await expectNotSent(testEnv, createProxyEnv("me:wrong-word"), "proxy", "password")).not.toContain(
    "wrong-word",
  );
  expect(await testEnv.runSuccessfully(ECHO_CALL, { env: createProxyEnv("me:s3cr%40t-word") })).toBe("hi");
  expect(proxy.seen).toContain(scheme === "https" ? "CONNECT mcp.test:443" : "POST http://mcp.test/mcp");
});

test("a proxy that is down or unusable is named", async () => {
  const testEnv = new TestEnvironment({ web: { url: "https://mcp.test/mcp" } });
  const host = `127.0.0.1:${allocatePort()}`;
  await expectNotSent(testEnv, { HTTPS_PROXY: host }, `connection refused (through the proxy ${host})`, "NO_PROXY");
  expect(await testEnv.run(ECHO_CALL, { env: { HTTPS_PROXY: `ftp://${host}` } })).toMatchObject({
    exitCode: 3,
    stderr: expect.stringMatching(/proxy/),
  });
});

test("loopback is never proxied", async () => {
  const server = await startStubHttpServer();
  const proxy = await startProxy(server.port);
  const testEnv = new TestEnvironment({ web: { url: server.url } });
  const address = `http://${proxy.host}`;
  expect(
    await testEnv.runSuccessfully(ECHO_CALL, { env: { HTTP_PROXY: address, http_proxy: address, ALL_PROXY: address } }),
  ).toBe("hi");
  expect(proxy.seen).toEqual([]);
});

test.each([
  ["mcp.test", false],
  [".test", false],
  ["other, *.TEST", false],
  ["*", false],
  ["mcp.test:443", false],
  ["mcp.test:8443", true],
  ["cp.test", true],
  ["", true],
])("with NO_PROXY=%s, proxied is %p", (NO_PROXY, proxied) => {
  const proxy = getProxyUrl(new URL("https://mcp.test/mcp"), { HTTPS_PROXY: "proxy:1", NO_PROXY });
  expect(proxy).toBe(proxied ? "http://proxy:1" : undefined);
});

test.each([
  ["10.1.2.3", "other.test, 10.0.0.0/8", false],
  ["11.1.2.3", "10.0.0.0/8", true],
  ["10.1.2.3", "10.0.0.0/33,fd00::/8,/8", true],
  ["[fd00::1]", "fd00::/8", false],
  ["[fd00::1]", "fd00:0::1", false],
  ["mcp.test", "0.0.0.0/0", true],
])("for the host %s with NO_PROXY=%s, proxied is %p", (host, NO_PROXY, proxied) => {
  const proxy = getProxyUrl(new URL(`https://${host}/mcp`), { HTTPS_PROXY: "proxy:1", NO_PROXY });
  expect(proxy).toBe(proxied ? "http://proxy:1" : undefined);
});
