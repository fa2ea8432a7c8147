// Describing an action is separate from executing it, so that rule tests do not load the code that runs programs.
import type { ChannelMessage } from "../../channels/message.ts";
import { quoteShellWord } from "../../util/text/words.ts";
import type { PostConfig } from "../rules/action-config.ts";
import type { Rule } from "../rules/rule.ts";
import { DEFAULT_PROMPT, renderJsonTemplate, renderTemplate } from "../rules/template.ts";
import { renderPostBody } from "./post-body.ts";

/** The URL without credentials or path, since the path of a chat service's URL is often its secret. */
export function getDisplayUrl({ url }: PostConfig): string {
  return url.replace(/(?<=\/\/)[^/]*@/, "").replace(/(?<=[^/:])[/?].*/s, "/…");
}

/**
 * The firing's prompt, for the history and for the person who confirms it. It contains no secret. Without an action it
 * is the agent's prompt, and without a rule, as for `channels run`, the default one.
 */
export function describeAction(rule: Rule | undefined, message: ChannelMessage): string {
  const { run, call, post } = rule?.action ?? {};
  if (run) return `run ${run.map(quoteShellWord).join(" ")} for: ${message.content}`;
  if (call) return `call ${call.server} ${call.tool} ${JSON.stringify(renderJsonTemplate(call.args, message))}`;
  if (post) return `post ${getDisplayUrl(post)} ${renderPostBody(post, message)}`;
  return renderTemplate(rule?.prompt ?? DEFAULT_PROMPT, message);
}
