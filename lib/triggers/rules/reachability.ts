import { LOCAL_SERVER, matchesChannel, SYSTEM_SERVER } from "../../channels/message.ts";
import type { JsonDocument } from "../../config/file/document.ts";
import type { Entry } from "../../config/file/entry.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";
import type { Rule } from "./rule.ts";
import type { RulesFile } from "./rules-file.ts";

/** Warns if the `call` action of `rule` can cause messages that fire `rule` again. A confirmation ends such a loop. */
export function checkFeedbackLoop(rule: Rule): void {
  const calledServer = rule.action?.call?.server;
  if (!calledServer || rule.mode !== "auto" || rule.rateLimitMs > 0 || rule.dedupWindowMs > 0) return;
  if (rule.server && rule.server.normalize() !== calledServer.normalize()) return;
  rule.reader.addWarning(
    rule.nodes.action,
    `the action calls ${JSON.stringify(calledServer)}, whose own messages can fire this rule again`,
    'Add a "rateLimit" or a "dedupWindow", or set "server" to the sender of the messages.',
  );
}

function checkCalledServers(document: JsonDocument, { rules, sources }: RulesFile, serverNames: Set<string>): void {
  const calls = [
    ...rules.map(({ name, action, nodes }) => ({ name, call: action?.call, position: nodes.action })),
    ...sources.map(({ name, poll }) => ({ name, call: poll, position: undefined })),
  ];
  for (const { name, call, position = { offset: 0 } } of calls) {
    if (!call || serverNames.has(call.server)) continue;
    const message = `${JSON.stringify(name)} calls the unknown server ${JSON.stringify(call.server)}`;
    document.addError(position, message, `${formatSuggestion(call.server, serverNames)}Name a server in the config.`);
  }
}

/** The entries whose `channels` lists limit what `rule` receives. Empty if a sender without such a list can match. */
function listSendingEntries(rule: Rule, { sources }: RulesFile, entries: Map<string, Entry>): Entry[] {
  if (rule.server) return [entries.get(rule.server) ?? []].flat();
  return sources.length > 0 ? [] : [...entries.values()];
}

function canRecordChannel({ channels }: Entry, pattern: string): boolean {
  return channels.length === 0 || channels.some((allowed) => allowed === "*" || matchesChannel(pattern, allowed));
}

/** Reports the rules that can never fire with `entries`, and the calls to a server that is not in `entries`. */
export function checkReachability(document: JsonDocument, file: RulesFile, entries: Map<string, Entry>): void {
  const serverNames = new Set([...entries.keys(), "demo"]);
  const senderNames = new Set([...serverNames, ...file.sources.map(({ name }) => name), LOCAL_SERVER, SYSTEM_SERVER]);
  checkCalledServers(document, file, serverNames);
  for (const [index, rule] of file.rules.entries()) {
    const { server, channel, nodes } = rule;
    const prefix = `rule #${index + 1} (${JSON.stringify(rule.name)}) can never fire`;
    const entry = entries.get(server);
    const senders = listSendingEntries(rule, file, entries);
    if (nodes.server && server && !senderNames.has(server)) {
      const hint = `${formatSuggestion(server, senderNames)}Name a server or a source. For channels send --from, add a "send" source.`;
      document.addError(nodes.server, `${prefix}: unknown server ${JSON.stringify(server)}`, hint);
    } else if (nodes.channel && senders.length > 0 && !senders.some((sender) => canRecordChannel(sender, channel))) {
      const listName = entry ? `the channels list of ${JSON.stringify(server)}` : "every server's channels list";
      const hint = `Add the channel to "channels" in the entry. For channels send, set "server" to "${LOCAL_SERVER}".`;
      document.addError(nodes.channel, `${prefix}: channel ${JSON.stringify(channel)} is outside ${listName}`, hint);
    } else if (nodes.server && entry && !entry.enabled) {
      document.addWarning(nodes.server, `${prefix} while ${JSON.stringify(server)} is disabled`, entry.enableHint);
    }
  }
}
