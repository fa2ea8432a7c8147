import { registerCleanup } from "./cleanup.ts";
import { allocatePort } from "./servers.ts";
import { TestEnvironment } from "./test-environment.ts";
import { waitUntil } from "./wait-until.ts";

export const WEBHOOK_SECRET = "hook-s3cret-value";
export const WEBHOOK_SOURCE = { name: "hook", webhook: { secret: "${HOOK_SECRET}" } };

export const writeTriggersFile = (testEnv, file) => testEnv.write(`${testEnv.home}/mcp/triggers.json`, file);

/** Starts `serve` with a webhook listener in a new environment. `post` sends a string, bytes or a JSON value. */
export async function startWebhookServe(
  { sources = [WEBHOOK_SOURCE], rules = [] },
  { servers, env, settings = "" } = {},
) {
  const testEnv = new TestEnvironment(servers);
  const port = allocatePort();
  Object.assign(testEnv.env, { HOOK_SECRET: WEBHOOK_SECRET }, env);
  testEnv.writeSettings(`[serve]\nlisten = ${port}\n${settings}`);
  writeTriggersFile(testEnv, { sources, rules });
  const url = `http://127.0.0.1:${port}/hooks`;
  const post = async (body, headers = {}, name = "hook") => {
    const response = await fetch(`${url}/${name}`, {
      method: "POST",
      headers: { authorization: `Bearer ${WEBHOOK_SECRET}`, connection: "close", ...headers },
      body: typeof body === "string" || body instanceof Uint8Array ? body : JSON.stringify(body),
    });
    return { status: response.status, ...(await response.json()) };
  };
  const serve = async () => {
    const { pid } = await testEnv.startServe();
    await waitUntil(() => fetch(url));
    return pid;
  };
  return { testEnv, port, url, post, serve, pid: await serve() };
}

/** Starts an HTTP endpoint for `post` actions. It records each request in `posts`, and responds with `createResponse`. */
export function startPostReceiver({ port = 0, createResponse = () => new Response("ok") } = {}) {
  const posts = [];
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port,
    async fetch(request) {
      const { pathname, search } = new URL(request.url);
      posts.push({ path: pathname + search, headers: request.headers.toJSON(), text: await request.text() });
      return createResponse(request);
    },
  });
  registerCleanup(() => server.stop(true));
  return {
    url: `http://127.0.0.1:${server.port}`,
    posts,
    getJsonBodies: () => posts.map(({ text }) => JSON.parse(text)),
  };
}

export const listStoredMessages = (testEnv, flags = "") => testEnv.runJson(`channels list --since 0${flags}`);
