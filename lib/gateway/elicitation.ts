import type { Approval, ApprovalRequest, RequestCallbacks } from "../protocol/api.ts";
import { isObject } from "../util/json/values.ts";

type Elicit = NonNullable<RequestCallbacks["elicit"]>;

async function elicitApproval(elicit: Elicit, request: ApprovalRequest, canApproveSession: boolean): Promise<Approval> {
  const { tool, args, rule } = request;
  const subject = rule === "default" ? tool : `${tool} (${rule})`;
  const approve = {
    type: "string",
    title: "Allow it",
    description: canApproveSession ? "Once, or for the rest of this session." : "For this call.",
    enum: canApproveSession ? ["once", "session", "no"] : ["once", "no"],
    default: "once",
  };
  const { action, content } = await elicit({
    mode: "form",
    message: `Allow ${subject} with these arguments?\n${JSON.stringify(args, null, 2)}`,
    requestedSchema: { type: "object", properties: { approve } },
  });
  if (action === "cancel") return "unanswered";
  const choice = (isObject(content) ? content.approve : undefined) ?? "once";
  if (action !== "accept" || (choice !== "once" && choice !== "session")) return "no";
  return canApproveSession ? choice : "once";
}

/** Returns the callbacks that a client with `capabilities` supports. Both send their request through `elicit`. */
export function createElicitationCallbacks(
  capabilities: unknown,
  elicit: Elicit,
  canApproveSession: boolean,
): Pick<RequestCallbacks, "approve" | "elicit"> {
  const modes = isObject(capabilities) ? capabilities.elicitation : undefined;
  if (!isObject(modes)) return {};
  const supportsUrl = "url" in modes;
  // A client that declares no mode supports forms.
  const supportsForm = "form" in modes || !supportsUrl;
  return {
    elicit: async (params) => {
      const isSupported = params.mode === "url" ? supportsUrl : supportsForm;
      return isSupported ? elicit(params) : { action: "decline" };
    },
    approve: supportsForm ? (request) => elicitApproval(elicit, request, canApproveSession) : undefined,
  };
}
