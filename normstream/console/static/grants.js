// Grants: the choice that comes with an approval, and the list of those in force.

import { h, redraw, say, spelled, text } from "./dom.js";
import { choice, clock, conversationUrl, fullName, labelled, number, sentence } from "./parts.js";
import { get, poll, post, session } from "./session.js";

const TIMES = { "15m": ["15 minutes", 900], "1h": ["1 hour", 3600], "8h": ["8 hours", 28_800] };

/** `terms()` gives the fields to send with an approval. */
export function grantChoice({ grants = [], grantLasts, tool }) {
  if (!grants.length) return { node: null, terms: () => ({}) };
  const words = { call: "This call, and the same call again", tool: `This call, and any later ${spelled(tool)}` };
  const scope = choice("grant", Object.fromEntries([["", "This call only"], ...grants.map((each) => [each, words[each]])]));
  const shorter = Object.entries(TIMES).filter(([, [, seconds]]) => seconds < grantLasts);
  const longest = grantLasts < 7200 ? `${number(grantLasts / 60)} minutes` : `${number(grantLasts / 3600)} hours`;
  const lasts = choice("lasts", Object.fromEntries([...shorter.map(([value, [label]]) => [value, label]), ["", longest]]));
  const length = labelled("In this conversation, for", lasts);
  length.hidden = true;
  scope.addEventListener("change", () => (length.hidden = !scope.value));
  return {
    node: h("div.grant", labelled("An approval covers", scope), length),
    terms: () => (scope.value ? { grant: scope.value, lasts: lasts.value || null } : {}),
  };
}

/** The grants of one conversation, or all. `none` is shown when there are none. */
export function grantList(about, signal, none) {
  const node = h("div");
  const refresh = poll(signal, 2, async () => {
    const got = await get("grants", about);
    redraw(node, got, ({ grants, count }) => {
      if (!grants?.length) return grants ? none : none && h("p.muted", "Asking…");
      const unlisted = count - grants.length;
      return [grants.map((grant) => notice(grant, refresh)), unlisted > 0 && h("p.muted", `And ${number(unlisted)} more.`)];
    });
  });
  return node;
}

function notice(grant, changed) {
  const problem = h("div.problem", { role: "alert" });
  const onclick = () => post("revoke", { grant: grant.id }).then(changed, (error) => say(problem, spelled(sentence(error.message))));
  const what = grant.arguments === null ? " with any arguments" : [" with ", h("code", text(grant.arguments))];
  return h(
    "div.notice-box.granted",
    h(
      "div",
      h("div", h("b", "Granted: ", text(grant.agent)), " may call ", h("code", text(grant.tool)), what, " in ", h("a", { href: conversationUrl(grant) }, text(fullName(grant)))),
      h("div.muted", "By ", text(grant.by), ` until ${clock(grant.expires)}`, grant.note && [": ", text(grant.note)]),
      problem,
    ),
    session.approver && h("button", { type: "button", onclick }, "Revoke"),
  );
}
