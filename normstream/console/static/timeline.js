// Timeline of a conversation's steps, with each finding's evidence marked.

import { h, keyed, put, redraw, text } from "./dom.js";
import { citation, evidence } from "./evidence.js";
import { lanes } from "./lanes.js";
import {
  badge, counted, headline, empty, excerpt, fields, finding, observedHalt, place, sentence,
  signoff, time, verdict,
} from "./parts.js";
import { get, poll } from "./session.js";

const MOST_FINDINGS = 6;

/** It scrolls to the step that is `at` an offset, or has the id `event`. */
export function timeline(about, signal, { at, event, onSteps } = {}) {
  const [summary, picture, notice] = [h("div.objections"), h("div"), h("div")];
  const list = h("ol.steps", { "aria-label": "Steps" });
  const node = h("div.timeline", picture, summary, notice, list);
  let data = null;
  let nodes = new Map();
  let known = new Map(); // these steps, and those of other conversations that they cite
  let searching = false;
  let isWanted = (step) => step.offset === at || step.event === event;

  function jump(offset) {
    const found = nodes.get(keyOf(data.steps.find((step) => step.offset === offset) ?? {}));
    found?.scrollIntoView({ block: "center" });
    found?.focus({ preventScroll: true });
  }

  async function lookBack() {
    searching = true;
    drawNotice();
    try {
      await get("earlier", about);
    } finally {
      searching = false;
      drawNotice();
      refresh();
    }
  }

  function drawNotice() {
    const { whole, cut, steps } = data;
    redraw(notice, [whole, cut, searching, steps.length > 0], () => {
      if (cut) return h("p.muted", "These are the latest steps of a long conversation. The archive has them all.");
      if (searching) return h("p.muted", "Looking for earlier steps in the log…");
      if (whole) return !steps.length && empty("The log has no steps of this conversation");
      const button = h("button.plain", { type: "button", onclick: lookBack }, "Look further back");
      return h("p.muted", "The log may hold earlier steps. ", button);
    });
  }

  function draw() {
    const { steps } = data;
    const citers = citersOf(steps);
    const rulesOf = (step) => [...(citers.get(citation(step)) ?? [])];
    // A repeated id cites the first step that had it.
    known = new Map([...data.elsewhere, ...steps].reverse().map((step) => [citation(step), step]));
    const groups = byRule(steps);
    const explain = (step) => (found) => {
      const isFirst = groups.some((group) => group.found === found);
      const isOffPage = found.agents.length > 0 || found.evidence.some((each) => each.conversation !== step.conversation);
      return [finding(found), evidence(found, step, () => known, jump, isWanted(step) || (isFirst && isOffPage))];
    };
    nodes = keyed(list, steps, keyOf, (step) => stepItem(step, about, explain(step)));
    for (const step of steps) {
      const item = nodes.get(keyOf(step));
      const rules = rulesOf(step);
      item.classList.toggle("evidence", rules.length > 0);
      redraw(item.querySelector(".cited"), rules, () =>
        rules.map((rule) => badge("notice", ["evidence for ", text(rule)])),
      );
    }
    const scrolled = picture.querySelector(".scroll")?.scrollLeft;
    put(picture, steps.length > 1 && lanes(steps, node.clientWidth, (step) => rulesOf(step).length > 0, jump));
    picture.querySelector(".scroll")?.scrollTo(scrolled ?? 1e6, 0);
    const listed = about.approval ? [] : groups;
    redraw(summary, listed, () => [
      listed.slice(0, MOST_FINDINGS).map(({ found, offset, count }) => {
        const label = count > 1 ? `Show the first of ${counted(count, "step")}` : "Show the step";
        const button = h("button.plain", { type: "button", onclick: () => jump(offset) }, label);
        return h("div.objection", finding(found), button);
      }),
      listed.length > MOST_FINDINGS && h("p.muted", `And ${counted(listed.length - MOST_FINDINGS, "more rule")}, in the steps below.`),
    ]);
    drawNotice();
  }

  const refresh = poll(signal, 1, async () => {
    const got = await get("timeline", { ...about, version: data?.version });
    if (!got.steps) return;
    const isFirst = !data;
    data = got;
    draw();
    onSteps?.(data.steps);
    const wanted = data.steps.find(isWanted);
    if (wanted) {
      jump(wanted.offset);
      isWanted = () => false;
    }
    if (isFirst && !data.whole && !data.cut && !data.searched) await lookBack();
  });
  return { node };
}

function keyOf(step) {
  return `${step.offset} ${step.verdict} ${step.approval}`;
}

/** The rules that cite each step. */
function citersOf(steps) {
  const rules = new Map();
  for (const step of steps) {
    for (const { rule, evidence: cited } of step.findings) {
      for (const key of cited.map(citation)) if (key !== citation(step)) rules.set(key, (rules.get(key) ?? new Set()).add(rule));
    }
  }
  return rules;
}

function byRule(steps) {
  const groups = new Map();
  for (const { findings, offset } of steps) {
    for (const found of findings) {
      if (!groups.has(found.rule)) groups.set(found.rule, { found, offset, count: 0 });
      groups.get(found.rule).count += 1;
    }
  }
  return [...groups.values()].sort((a, b) => b.found.importance - a.found.importance);
}

function stepItem(step, about, explain) {
  const body = h("div", step.text && h(step.kind === "message" ? "p.said" : "pre.said", excerpt(step), step.cut && "…"));
  async function showAll() {
    try {
      const whole = await get("step", { ...about, offset: step.offset });
      put(body, fields([...whole.args, ...whole.said]), fields(whole.others));
      item.focus({ preventScroll: true });
      more.remove();
    } catch (error) {
      more.replaceWith(h("span.problem", text(sentence(error.message))));
    }
  }
  const more = h("button.plain", { type: "button", onclick: showAll }, step.cut ? "Show all" : "Details");
  const item = h(
    `li.step.${step.verdict}`,
    { tabindex: -1 },
    h(
      "div.head",
      h("span", headline(step)),
      step.verdict !== "allow" && verdict(step),
      step.approval && step.approval === about.approval && badge("observed", "this request"),
      step.repeat && badge("observed", "repeat"),
      h("span.cited"),
      h("span.when", more, time(step.time)),
    ),
    body,
    observedHalt(step),
    step.findings.map(explain),
    step.signoffs.map(signoff),
    step.approval && step.approval !== about.approval && h("a", { href: place("inbox", { id: step.approval }) }, "Open the request"),
  );
  return item;
}
