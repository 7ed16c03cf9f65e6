// Evidence of a finding: the agents involved, and a link to each step that it cites.

import { h, put, text } from "./dom.js";
import { conversationUrl, counted, headline, place, time } from "./parts.js";

const EXCERPT = 240; // characters

/** Ids recur between conversations, so a step is known by both. */
export const citation = ({ conversation, event }) => JSON.stringify([conversation, event]);

/** `known` has the steps that the page has, by citation. `jump` shows one of this conversation. */
export function evidence(found, step, known, jump, open) {
  const cited = found.evidence.filter((each) => citation(each) !== citation(step));
  const agentLink = (agent) => h("a.badge.notice", { href: place("decisions", { agent, tenant: step.tenant }) }, text(agent));
  const involved = found.agents.length > 0 && h("div.involved", h("span.muted", "Involved:"), found.agents.map(agentLink));
  if (!cited.length) return involved;

  function item(each) {
    if (!each.conversation) return h("li.muted", text(each.event), ", in a conversation that was not recorded");
    const its = known().get(citation(each));
    const isHere = each.conversation === step.conversation;
    const href = conversationUrl({ ...step, ...each }, { event: each.event });
    const onclick = (event) => isHere && its && (event.preventDefault(), jump(its.offset));
    const link = h("a", { href, onclick }, its ? headline(its) : text(each.event), !isHere && [" in ", text(each.conversation)]);
    return h("li", its && time(its.time), " ", link, its && h("div.excerpt", text(its.text.slice(0, EXCERPT)), its.text.length > EXCERPT && "…"));
  }

  const others = new Set(cited.map((each) => each.conversation)).difference(new Set([step.conversation, ""])).size;
  const steps = h("ol");
  const summary = h("summary", `Evidence: ${counted(cited.length, "step")}`, others > 0 && `, in ${counted(others, "other conversation")}`);
  // Drawn on opening, because a long conversation can have thousands of citations.
  const details = h("details.citations", { open, ontoggle: () => put(steps, details.open && cited.map(item)) }, summary, steps);
  return [involved, details];
}
