// Decisions view. The list stops updating while someone points at it or scrolls it.

import { h, text } from "./dom.js";
import { liveList } from "./lists.js";
import {
  VERDICTS, badge, choice, conversationUrl, counted, headline, empty, excerpt, filters, finding,
  isWide, labelled, number, observedHalt, search, signoff, textSearch, time, verdict,
} from "./parts.js";
import { get } from "./session.js";

const CHOICES = {
  "": "Any",
  ...VERDICTS,
  flagged: "Any finding",
  masked: "Masked",
  observed: "Would stop",
  would_block: "Would block",
  would_hold: "Would hold",
};
const NAMES = { agent: "Agent", tool: "Tool", rule: "Rule", conversation: "Conversation", tenant: "Tenant" };
const MOST_FINDINGS = 3;

export function decisions(params, signal, memory) {
  const list = h("ul.rows.decisions", { "aria-label": "Decisions" });
  const { form, values } = filters(
    "decisions",
    () => live.reset(),
    textSearch(params.text),
    labelled("Verdict", choice("verdict", CHOICES, params.verdict)),
    h(
      "details.more-filters",
      { open: isWide() || Object.keys(NAMES).some((name) => params[name]) },
      h("summary", "More filters"),
      h("div", Object.entries(NAMES).map(([name, label]) => labelled(label, search(name, params[name], "name, part*")))),
    ),
  );
  const live = liveList(list, signal, memory, {
    noun: "decision",
    seconds: 1,
    async load(shown) {
      const { decisions: items, ...page } = await get("decisions", { ...values(), before: shown.at(-1)?.place });
      return { items, ...page };
    },
    keyOf: (step) => step.place,
    row,
    ending({ shown, loading, kept }) {
      if (loading) return empty("Reading the log…");
      if (shown) return h("p.muted", `${counted(shown, "decision")}: all that the console has in memory. The archive has the rest.`);
      if (!kept) return empty("No decisions yet", "They appear here as agents act.");
      return empty(`None of the latest ${number(kept)} decisions fits`, "A name must match whole; * stands for any text.");
    },
  });
  return { node: h("div", h("div.title", h("h1", "Decisions"), live.status, live.pause), form, list, live.end) };
}

function row(step) {
  const rule = !step.findings.length && step.rule;
  const unlisted = step.findings.length - MOST_FINDINGS;
  return h(
    "li",
    h(
      "a",
      { href: conversationUrl(step, { at: step.offset }) },
      time(step.time),
      h("span", verdict(step)),
      h(
        "div.what",
        h("div.line", headline(step), " ", h("span.excerpt", excerpt(step, 200))),
        observedHalt(step),
        step.findings.slice(0, MOST_FINDINGS).map(finding),
        unlisted > 0 && h("div.muted", `and ${counted(unlisted, "more finding")}`),
        step.signoffs.map(signoff),
      ),
      h(
        "div.place",
        h("div.line.tail", text(step.conversation)),
        step.tenant && h("div.line.muted", "tenant ", text(step.tenant)),
        step.replay && badge("observed", "replay"),
        rule && h("div.line.muted", "rule ", text(rule)),
      ),
    ),
  );
}
