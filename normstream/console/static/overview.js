// Overview page: rates, rules, budgets, halts, grants, the policy in force and lag.

import { h, redraw, svg, text } from "./dom.js";
import { grantList } from "./grants.js";
import { askToChange, haltList } from "./halts.js";
import {
  VERDICTS, action, choice, clock, conversationUrl, counted, duration, filters, labelled, number, place,
  sentence,
} from "./parts.js";
import { get, poll, session } from "./session.js";

const SPANS = { 300: "Last 5 minutes", 3600: "Last hour", 86400: "Last 24 hours" };
const MOST_LINKS = 5;
const ORDER = Object.keys(VERDICTS);
const muted = (...words) => h("p.muted", words);

export function overview(params, signal) {
  const names = ["coverage", "chart", "rules", "observed", "budgets", "policy", "lag"];
  const part = Object.fromEntries(names.map((name) => [name, h("div")]));
  const figures = Object.fromEntries(["rate", ...ORDER].map((name) => [name, h("b")]));
  const card = (title, ...body) => h("section.card", { "aria-label": title }, h("h2", title), body);
  const { form, values } = filters("overview", () => recount(), labelled("Period", choice("span", SPANS, params.span)));
  // Skip the redraw while a link in this part has keyboard focus.
  const update = (name, data, draw) => part[name].querySelector("a:focus-visible") || redraw(part[name], data, draw);

  const recount = poll(signal, 2, async () => {
    const counts = await get("overview", values());
    figures.rate.textContent = number(counts.rate < 10 ? counts.rate : Math.round(counts.rate));
    ORDER.forEach((name, index) => {
      figures[name].textContent = number(counts.bars.reduce((sum, bar) => sum + bar[index], 0));
    });
    redraw(part.chart, counts, chart);
    const isPartial = counts.since > counts.start;
    const period = isPartial ? `since ${clock(counts.since)}` : "in this period";
    redraw(part.coverage, [counts.loading, isPartial && counts.since], coverage);
    update("rules", [counts.rules, period], ([rules]) => (rules.length ? ruleTable(rules) : muted(`No rule has matched ${period}.`)));
    update("observed", [counts.would, counts.rules.filter((each) => each.action.startsWith("would ")), period], observed);
  });

  let inForce = null;
  poll(signal, 2, async () => {
    const system = await get("system");
    const unknown = !system.known && muted(system.error ? text(sentence(system.error)) : "Asking…");
    const stale = system.known && system.error && h("p.problem", "Out of date: ", text(system.error));
    const key = [system.known, system.error];
    redraw(part.budgets, [system.budgets, key], () => unknown || [stale, budgets(system.budgets)]);
    redraw(part.lag, [system.lag, system.lagError], lag);
    const [hash] = system.policies;
    if (inForce?.hash !== hash) inForce = hash ? await get("policy", { hash }) : null;
    redraw(part.policy, [system.policies, system.policyError, system.observed, key], () => unknown || policy(inForce, system));
  });

  const halting = (label, scope) => h("button.danger", { type: "button", onclick: () => askToChange("halt", scope) }, label);
  const tile = (name) => h(`a.card.${name}`, { href: place("decisions", { verdict: name }) }, figures[name], VERDICTS[name]);
  return {
    node: h(
      "div.overview",
      h("div.title", h("h1", "Overview"), form),
      part.coverage,
      h("div.figures", h("div.card", figures.rate, "Per second, now"), ORDER.map(tile)),
      card("Decisions over time", part.chart),
      h(
        "div.columns",
        h("div", card("Busiest rules", part.rules), card("What observe mode would have stopped", part.observed), card("Fullest budgets", part.budgets)),
        h(
          "div",
          card("Halts", session.approver && h("div.buttons", halting("Halt an agent", "agent"), halting("Halt a tenant", "tenant"), halting("Halt everything", { everything: true })), haltList({}, signal, { none: muted("Nothing is halted.") })),
          card("Grants in force", grantList({}, signal, muted("None. An approver can grant a call where its rule permits that."))),
          card("Workers and archive", part.lag),
          card("Policy in force", part.policy),
        ),
      ),
    ),
    showsHalt: () => true,
  };
}

function coverage([loading, since]) {
  if (!loading && !since) return null;
  const words = loading
    ? "The console is still reading the log, so these figures are too low."
    : `These figures are complete only since ${clock(since)}, where the console began to read. The audit's report covers the whole period.`;
  return h("p.notice-box.pending", words);
}

function chart({ bars, start, width, replayed }) {
  const total = (bar) => bar.reduce((sum, count) => sum + count);
  const most = Math.max(...bars.map(total));
  const columns = bars.map((bar, index) => {
    let top = 100;
    const told = bar.map((count, kind) => `${number(count)} ${VERDICTS[ORDER[kind]].toLowerCase()}`);
    return svg(
      "g",
      {},
      svg("title", {}, `${clock(start + index * width)}: ${told.join(", ")}`),
      bar.map((count, kind) => {
        const height = count && Math.max((count / most) * 96, 2); // one block in a million still shows
        return count && svg("rect", { class: ORDER[kind], x: index * 10 + 1, y: (top -= height), width: 8, height });
      }),
    );
  });
  const peak = `Peak: ${number(most)} in ${duration(width).replace(" 0 s", "")}`;
  return [
    svg("svg", { class: "chart", viewBox: "0 0 600 100", preserveAspectRatio: "none", role: "img", "aria-label": peak }, columns),
    h("div.axis.muted", h("span", clock(start)), h("span", peak), h("span", "now")),
    replayed > 0 && muted(`${counted(replayed, "replayed decision")} left out.`),
  ];
}

function ruleTable(rules) {
  const row = ({ rule, action: name, count }) =>
    h(
      "tr",
      h("td", h("a", { href: place("decisions", name === "would stay halted" ? { verdict: "would_block" } : { rule }) }, text(rule))),
      h("td", action(name.replace("would ", ""), name.startsWith("would "))),
      h("td", number(count)),
    );
  const head = h("thead", h("tr", ["Rule", "Action", "Times"].map((name) => h("th", name))));
  return h("table", head, h("tbody", rules.map(row)));
}

function observed([would, rules, period]) {
  if (!rules.length) return muted(`Nothing ${period}. A rule in observe mode is counted here, and stops nothing.`);
  const link = h("a", { href: place("decisions", { verdict: "observed" }) }, "See them");
  return [
    h("p", `It would have blocked ${counted(would.block, "event")} and held ${number(would.pending)} ${period}. `, link),
    ruleTable(rules),
    muted(
      "Each event is judged after all that really ran, and may count for several rules. Enforced, a blocked call would not have used up a limit; ",
      h("code", "normstream audit backtest"),
      " allows for that.",
    ),
  ];
}

function budgets(list) {
  if (!list.length) return muted("No limit has been charged.");
  return list.map(({ norm, key, used, max, tenant, conversations }) => {
    const link = (conversation) => h("a", { href: conversationUrl({ conversation, tenant }) }, text(conversation));
    const earlier = conversations.length > MOST_LINKS && "and earlier ones";
    return h(
      "div.budget",
      h("span.line", h("b", text(norm)), " ", text(key)),
      h("span", `${number(used)} of ${number(max)}`),
      h("progress", { max: max || 1, value: used, class: used >= 0.8 * max && "high", "aria-label": norm }),
      conversations.length > 0 && h("div.users.muted", "Used in", conversations.slice(-MOST_LINKS).reverse().map(link), earlier),
    );
  });
}

function facts(pairs) {
  return h("dl.facts", pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

function backlog({ records, seconds }) {
  if (!records) return "Up to date";
  const words = `${counted(records, "record")} behind${seconds == null ? "" : `; the oldest has waited ${duration(seconds)}`}`;
  return h(seconds > 300 ? "span.problem" : "span", words);
}

function lag([measured, error]) {
  if (error) return h("p.problem", text(sentence(error)));
  if (!measured) return muted("Asking…");
  const { archive, workers, running } = measured;
  return facts([
    ["Workers", workers ? (running ? `${running} running` : h("span.problem", "None is running")) : "None needed: each gate decides in its own process"],
    workers && ["Their checkpoints", backlog(workers)],
    ["Archive", archive ? backlog(archive) : "No archiver has run on this log"],
  ]);
}

/** A gate that only observes lets everything run, whatever the policy's mode. */
function modeWords(mode, unstopped) {
  if (!unstopped.length) return mode === "observe" ? h("span.problem", "observe: only halts stop anything") : mode;
  const gates = [h("b", "observe"), " at the gates of ", text(unstopped.join(", ")), ": nothing stops them, not even a halt."];
  return [h("div.problem", gates), h("div", `The policy says ${mode}.`)];
}

function policy(published, { policies, policyError, observed: unstopped }) {
  const warnings = [
    policies.length > 1 && h("p.problem", `The partitions are on different policies: ${policies.join(", ")}.`),
    policyError && h("p.problem", "The last policy was refused: ", text(policyError)),
  ];
  if (!published) return [warnings, muted("No policy has been published, so everything is blocked.")];
  const { version, mode = "enforce", rules = [], norms = [], include = [] } = published.policy;
  const onTrial = [...rules, ...norms].filter((each) => each.mode === "observe").map((each) => each.name);
  const included = include.length ? `, ${counted(include.length, "included file")}` : "";
  return [
    warnings,
    facts([
      ["Hash", h("code", published.hash)],
      version && ["Version", text(version)],
      ["Mode", modeWords(mode, unstopped)],
      mode !== "observe" && onTrial.length > 0 && ["Only observed", text(onTrial.join(", "))],
      ["Default", text(published.policy.default)],
      ["Has", `${counted(rules.length, "rule")}, ${counted(norms.length, "norm")}${included}`],
      ["Published", ["by ", text(published.by), ` as change ${published.number}`]],
    ]),
    h("details", h("summary", "Read it"), h("pre", text(published.text))),
  ];
}
