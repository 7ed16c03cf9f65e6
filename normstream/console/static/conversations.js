// Conversation views: the list, and a single conversation.

import { h, redraw, text } from "./dom.js";
import { grantList } from "./grants.js";
import { askToChange, haltList } from "./halts.js";
import { lastAddress, liveList } from "./lists.js";
import {
  badge, choice, conversationUrl, counted, empty, filters, labelled, search, tenantBadge, time,
} from "./parts.js";
import { get, session } from "./session.js";
import { timeline } from "./timeline.js";

const MOST_RULES = 4;

export function conversations(params, signal, memory) {
  const list = h("ul.rows.conversations", { "aria-label": "Conversations" });
  const { form, values } = filters(
    "conversations",
    () => live.reset(),
    labelled("Show", choice("verdict", { "": "All", flagged: "Any finding" }, params.verdict)),
    labelled("Conversation", search("conversation", params.conversation, "part of its id")),
    labelled("Tenant", search("tenant", params.tenant, "name, part*")),
  );
  const live = liveList(list, signal, memory, {
    noun: "conversation",
    seconds: 2,
    async load(shown) {
      const { conversation: id, tenant } = values();
      const { conversations: found, more } = await get("conversations", { ...values(), skip: shown.length });
      // New conversations push listed ones onto the next page.
      const listed = new Set(shown.map((each) => conversationUrl(each)));
      return { items: found.filter((each) => !listed.has(conversationUrl(each))), more, id, tenant };
    },
    keyOf: JSON.stringify,
    row,
    ending({ shown, id, tenant }) {
      if (shown) return h("p.muted", `${counted(shown, "conversation")}: all that the console has in memory.`);
      const link = id && h("a", { href: conversationUrl({ conversation: id, tenant }) }, "Search the log for ", text(id));
      return empty("No conversations to show", link);
    },
  });
  return { node: h("div", h("div.title", h("h1", "Conversations"), live.status, live.pause), form, list, live.end) };
}

function row(each) {
  return h(
    "li",
    h(
      "a",
      { href: conversationUrl(each) },
      time(each.time),
      h(
        "div.what",
        h("b.line", text(each.conversation)),
        h("div.line.muted", `${counted(each.steps, "step")} · `, text(each.agents.join(", "))),
      ),
      h(
        "div.place.tags",
        tenantBadge(each),
        each.replay && badge("observed", "replay"),
        each.rules.slice(0, MOST_RULES).map((rule) => badge("notice", text(rule))),
        each.rules.length > MOST_RULES && badge("notice", `+${each.rules.length - MOST_RULES}`),
        each.held > 0 && badge("pending", `${each.held} held`),
        each.blocked > 0 && badge("block", `${each.blocked} blocked`),
        each.halted ? badge("block", "halted") : each.haltedAgents.map((agent) => badge("block", [text(agent), " halted"])),
      ),
    ),
  );
}

export function conversation({ id = "", tenant, replay, at, event }, signal) {
  const about = { conversation: id, tenant };
  const control = h("span.control");
  function onHalts(halts) {
    const isHalted = halts.some((halt) => halt.conversation && !halt.agent && (halt.tenant || !tenant));
    const onclick = () => askToChange("halt", about);
    redraw(control, isHalted, () =>
      !isHalted && session.approver && h("button.danger", { type: "button", onclick }, "Halt conversation"),
    );
  }
  // A halt of an agent may not concern this conversation, so it is left to the banner.
  const isOwn = (halt) => (halt.conversation ? halt.conversation === id : !halt.agent && !halt.resumed);
  const isTenants = (halt) => (halt.tenant ?? undefined) === tenant || (!halt.tenant && !halt.byRule);
  const story = timeline({ ...about, replay }, signal, { at: at && Number(at), event });
  return {
    node: h(
      "div",
      h("a.back", { href: lastAddress("conversations") }, "← All conversations"),
      h("div.title", h("h1", text(id)), tenantBadge(about), replay && badge("observed", "replay"), control),
      // Halts and grants apply to live conversations only.
      !replay && [haltList(about, signal, { only: isOwn, onHalts }), grantList(about, signal)],
      story.node,
    ),
    showsHalt: (halt) => !replay && isTenants(halt) && isOwn(halt),
  };
}
