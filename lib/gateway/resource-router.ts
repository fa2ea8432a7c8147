import type { FetchRequest, ListRequest, RequestCallbacks, RequestOrigin, ServerApi } from "../protocol/api.ts";
import { removeInvalidFields } from "../schema/sanitize.ts";
import type { CatalogServerSet } from "../tools/catalog-servers.ts";
import { type NameStyle, ToolNameMap } from "../tools/name-map.ts";
import { sleepUntilAborted } from "../util/async/abort.ts";
import { Backoff } from "../util/async/backoff.ts";
import { filterObjects, isObject, type JsonObject } from "../util/json/values.ts";
import { matchesPattern } from "../util/text/pattern.ts";
import { GatewayRpcError, INVALID_PARAMS } from "./errors.ts";

const QUALIFIED_URI = /^chatcli:\/\/([^/]+)\/(.*)$/s;
const MAX_LINKED_URI_COUNT = 10_000;
/** The field that identifies an item of each list. */
const ID_FIELDS = { resources: "uri", resourceTemplates: "uriTemplate", prompts: "name" } as const;

function formatQualifiedUri(server: string, uri: string): string {
  return `chatcli://${encodeURIComponent(server)}/${uri}`;
}

/**
 * Lists all servers' resources and prompts, and routes requests for them. A URI is unchanged, so that links in results
 * stay valid, unless two servers list it: each is then listed as `chatcli://server/uri`.
 */
export class ResourceRouter {
  readonly #api: ServerApi;
  readonly #servers: CatalogServerSet;
  readonly #promptNames: ToolNameMap;
  readonly #listTimeoutMs: number;
  /** The servers that have listed or linked each URI and each URI template. */
  readonly #owners = { uri: new Map<string, Set<string>>(), uriTemplate: new Map<string, Set<string>>() };

  constructor(api: ServerApi, servers: CatalogServerSet, nameStyle: NameStyle, listTimeoutMs: number) {
    this.#api = api;
    this.#servers = servers;
    this.#promptNames = new ToolNameMap(nameStyle);
    this.#listTimeoutMs = listTimeoutMs;
  }

  /** Records `server` as the owner of each `resource_link` in a tool result. At the limit, evicts the oldest URI. */
  recordResourceLinks(server: string, { content }: JsonObject): void {
    const owners = this.#owners.uri;
    for (const { type, uri } of filterObjects(content)) {
      if (type !== "resource_link" || typeof uri !== "string") continue;
      if (owners.size >= MAX_LINKED_URI_COUNT && !owners.has(uri)) owners.delete(owners.keys().next().value ?? "");
      this.#addOwner("uri", uri, server);
    }
  }

  async listItems(kind: ListRequest["kind"]): Promise<JsonObject[]> {
    const idField = ID_FIELDS[kind];
    const items = (await this.#servers.listItems(kind, this.#listTimeoutMs)).flatMap(({ server, item }) =>
      typeof item[idField] === "string" ? [{ server, id: item[idField], item: removeInvalidFields(item) }] : [],
    );
    if (idField === "name") {
      const names = this.#promptNames.assignNames(items.map(({ server, id }) => ({ server, tool: id })));
      return items.map(({ server, item }, index) => ({
        ...item,
        name: names[index],
        description: `[MCP:${server}] ${item.description ?? ""}`.trimEnd(),
      }));
    }
    for (const { server, id } of items) this.#addOwner(idField, id, server);
    return items.map(({ server, id, item }) => ({
      name: id,
      ...item,
      [idField]: this.#owners[idField].get(id)?.size === 1 ? id : formatQualifiedUri(server, id),
    }));
  }

  /** Forwards a request with its server's own prompt name or URI. */
  async forwardRequest(
    method: FetchRequest["method"],
    clientParams: JsonObject,
    callbacks: RequestCallbacks,
    origin: RequestOrigin,
  ): Promise<JsonObject> {
    const isCompletion = method === "completion/complete";
    const ref = isCompletion && isObject(clientParams.ref) ? clientParams.ref : clientParams;
    const isPrompt = method === "prompts/get" || ref.type === "ref/prompt";
    const { server, ...id } = isPrompt
      ? await this.#resolvePrompt(String(ref.name))
      : await this.#resolveResource(String(ref.uri));
    const params = isCompletion
      ? { ref: { type: ref.type, ...id }, argument: clientParams.argument, context: clientParams.context }
      : { ...id, arguments: clientParams.arguments };
    const supportsCompletions = this.#servers.byName.get(server)?.listing?.capabilities?.completions;
    if (isCompletion && !supportsCompletions) return { completion: { values: [] } };
    try {
      return await this.#api.forwardRequest({ target: server, method, params, ...origin, raw: true }, callbacks);
    } finally {
      this.#servers.markLive(server);
    }
  }

  /** Resolves once the server has accepted the subscription, which is renewed whenever its connection ends. */
  async watchResource(clientUri: string, callbacks: RequestCallbacks): Promise<void> {
    const { server: target, uri } = await this.#resolveResource(clientUri);
    const subscribed = Promise.withResolvers<void>();
    const firstWatch = this.#api.watchResource(
      { target, uri },
      { ...callbacks, onBeforeSend: async () => subscribed.resolve() },
    );
    await Promise.race([subscribed.promise, firstWatch]);
    this.#servers.markLive(target);
    const renewSubscription = async (): Promise<void> => {
      const backoff = new Backoff(200, 30_000, 30_000);
      for (;;) {
        await sleepUntilAborted(backoff.getNextDelayMs(), callbacks.signal);
        if (callbacks.signal.aborted || !this.#servers.byName.has(target)) return;
        await this.#api.watchResource({ target, uri }, callbacks).catch(() => {});
      }
    };
    firstWatch.then(renewSubscription, renewSubscription);
  }

  async #resolvePrompt(name: string): Promise<{ server: string; name: string }> {
    if (!this.#promptNames.resolveName(name)) await this.listItems("prompts");
    const route = this.#promptNames.resolveName(name);
    if (!route) throw new GatewayRpcError(INVALID_PARAMS, `there is no prompt "${name}". List the prompts again.`);
    return { server: route.server, name: route.tool };
  }

  /** Returns the only server that has `uri`, and that server's own URI for it. */
  async #resolveResource(uri: string): Promise<{ server: string; uri: string }> {
    const serverUri = QUALIFIED_URI.exec(uri)?.[2];
    if (serverUri === undefined && this.#findOwners(uri).length === 0) {
      await Promise.all([this.listItems("resources"), this.listItems("resourceTemplates")]);
      this.#recordToolUiResources();
    }
    const [server, otherServer] =
      serverUri === undefined
        ? this.#findOwners(uri)
        : [...this.#servers.byName.keys()].filter((name) => formatQualifiedUri(name, serverUri) === uri);
    if (server && !otherServer) return { server, uri: serverUri ?? uri };
    const message = server
      ? `several servers have ${uri}. Name one: ${formatQualifiedUri(server, uri)}`
      : `no server has the resource ${uri}. List the resources again.`;
    throw new GatewayRpcError(INVALID_PARAMS, message, { uri });
  }

  #findOwners(uri: string): string[] {
    let owners = this.#owners.uri.get(uri) ?? this.#owners.uriTemplate.get(uri);
    owners ??= new Set(
      [...this.#owners.uriTemplate]
        .filter(([template]) => matchesPattern(template.replace(/\{[^{}]*\}/g, "*"), uri))
        .flatMap(([, servers]) => [...servers]),
    );
    return [...owners].filter((server) => this.#servers.byName.has(server));
  }

  /** A tool's `_meta` may name a UI resource that its server does not list. */
  #recordToolUiResources(): void {
    for (const [server, { listing }] of this.#servers.byName) {
      for (const { tool } of listing?.tools ?? []) {
        const meta = isObject(tool._meta) ? tool._meta : {};
        const uri = isObject(meta.ui) ? meta.ui.resourceUri : meta["ui/resourceUri"];
        if (typeof uri === "string") this.#addOwner("uri", uri, server);
      }
    }
  }

  #addOwner(idField: "uri" | "uriTemplate", id: string, server: string): void {
    this.#owners[idField].getOrInsertComputed(id, () => new Set()).add(server);
  }
}
