// Halts: their notices, the banner on every page, and the dialog that halts and resumes.

import { h, put, redraw, say, spelled, text } from "./dom.js";
import { clock, conversationUrl, counted, labelled, modal, number, place, search, sentence } from "./parts.js";
import { get, now, poll, post, report, session } from "./session.js";

const IN_BANNER = 2;
const NEWS_SECONDS = 600; // for which the banner shows a resume
const changes = new EventTarget();
const EFFECTS = {
  halt: "Its messages and calls are blocked until someone resumes it. What is running now is not stopped.",
  resume: "Its messages and calls go by the policy again, unless another halt covers them.",
};

function scopeWords({ conversation, agent, tenant }, name = text(conversation ?? "")) {
  if (!conversation && !agent && !tenant) return "everything";
  return [
    agent && ["the agent ", text(agent)],
    conversation && [agent && " in ", "the conversation ", name],
    tenant && [(agent || conversation) && " of ", "the tenant ", text(tenant)],
  ];
}

const linkedScope = (halt) => scopeWords(halt, h("a", { href: conversationUrl(halt) }, text(halt.conversation ?? "")));

function order({ time, by, note }, lead = "") {
  return h("div.order", `${lead}${clock(time)}`, by && [" by ", text(by)], note && [": ", text(note)]);
}

function haltNotice(halt) {
  const { conversation, agent, tenant, warning } = halt;
  const onclick = () => askToChange("resume", { conversation, agent, tenant, everything: !conversation && !agent && !tenant });
  return h(
    "div.notice-box.block.halted",
    h(
      "div",
      h("b", warning ? "Halt ordered for " : "Halted: ", linkedScope(halt)),
      warning && h("div.problem", text(warning)),
      halt.orders.map((each) => order(each)),
    ),
    session.approver && h("button", { type: "button", onclick }, "Resume"),
  );
}

function resumeNotice(halt) {
  const orders = halt.orders.map((each) => order(each, "Halted at "));
  return h("div.notice-box.observed.resumed", h("div", h("b", "Resumed: ", linkedScope(halt)), order(halt.resumed), h("div.muted", orders)));
}

/** Calls `draw` with the halts of one conversation, or all, now and whenever they may have changed. */
function watch(about, signal, draw) {
  const refresh = poll(signal, 2, async () => {
    const got = await get("halts", about);
    if (signal.aborted) return;
    report(draw, got.error && spelled(got.error));
    draw(got);
  });
  changes.addEventListener("change", refresh, { signal });
  signal.addEventListener("abort", () => report(draw, null));
}

/** Halts and resumes. `none` is shown if nothing is halted, and `onHalts` hears those in force. */
export function haltList(about, signal, { none, only = () => true, onHalts }) {
  const [current, past] = [h("div"), h("div")];
  const summary = h("summary");
  const history = h("details", { hidden: true, open: Boolean(about.conversation) }, summary, past);
  watch(about, signal, ({ halts, count, resumed = [] }) => {
    redraw(current, [halts, count], () => {
      if (!halts) return none && h("p.muted", "Not known until the log replies.");
      return [halts.length ? halts.filter(only).map(haltNotice) : none, count > halts.length && h("p.muted", `And at least ${number(count - halts.length)} more.`)];
    });
    const own = resumed.filter(only);
    history.hidden = !own.length;
    say(summary, `${counted(own.length, "halt")} resumed lately`);
    redraw(past, own, () => own.map(resumeNotice));
    if (halts) onHalts?.(halts);
  });
  return h("div", current, history);
}

/** Fills `node` with the halts that `isShown` says the page lacks. Returns a way to draw it again. */
export function haltBanner(node, signal, isShown) {
  let latest = {};
  function draw() {
    const halts = (latest.halts ?? []).filter((halt) => !isShown(halt));
    const resumed = (latest.resumed ?? []).slice(0, 1).filter((halt) => now() - halt.resumed.time < NEWS_SECONDS && !isShown(halt));
    const unlisted = halts.length && halts.length - IN_BANNER + latest.count - latest.halts.length;
    redraw(node, [halts.slice(0, IN_BANNER), resumed, unlisted, session.approver], ([first]) => [
      first.map(haltNotice),
      unlisted > 0 && h("p", h("a", { href: place("overview", {}) }, `And ${counted(unlisted, "more halt")}`)),
      resumed.map(resumeNotice),
    ]);
  }
  watch({}, signal, (got) => draw((latest = got.halts ? got : latest)));
  signal.addEventListener("abort", () => draw((latest = {})));
  return draw;
}

/** An input for a name, which suggests those that the console has seen. */
function nameInput(kind, required) {
  const options = h("datalist", { id: `known-${kind}` });
  const input = Object.assign(search(kind), { required });
  input.setAttribute("list", options.id);
  // Without suggestions the name can still be typed.
  get("names").then((names) => put(options, names[kind].map((value) => h("option", { value }))), () => {});
  // A blank required name is sent, and refused. Omitting it would widen the halt.
  return { nodes: [input, options], value: () => input.value.trim() || (required ? "" : null) };
}

/** With "agent" or "tenant" as the scope, it asks for the name. */
export function askToChange(what, scope) {
  const verb = what === "halt" ? "Halt" : "Resume";
  const isAsked = typeof scope === "string";
  const agent = scope === "agent" ? nameInput("agent", true) : null;
  const tenant = isAsked ? nameInput("tenant", !agent) : null;
  const note = h("input", { maxlength: 2000, autocomplete: "off" });
  const problem = h("p.problem", { role: "alert" });
  const confirm = h(what === "halt" ? "button.danger" : "button.primary", verb);
  let warnedOf = null; // names that match nobody, and are halted if they are sent again
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    const names = isAsked ? { agent: agent?.value(), tenant: tenant.value() } : scope;
    try {
      const careful = isAsked && warnedOf !== JSON.stringify(names);
      const { warning } = await post("change", { do: what, ...names, note: note.value, careful });
      if (warning) {
        warnedOf = JSON.stringify(names);
        say(problem, `${spelled(warning)} Nothing is halted yet. To halt it all the same, press Halt again.`);
      } else {
        dialog.close();
        changes.dispatchEvent(new Event("change"));
      }
    } catch (error) {
      say(problem, spelled(sentence(error.message)));
    }
    confirm.disabled = false;
  }
  const dialog = modal(
    onsubmit,
    [`${verb} `, isAsked ? (agent ? "an agent" : "a tenant") : [scopeWords(scope), "?"]],
    h("p", scope.everything ? EFFECTS[what].replace("Its", "All agents'") : EFFECTS[what]),
    scope.conversation && !scope.tenant && what === "halt" && h("p.muted", "This covers that id in every tenant."),
    agent && labelled("The agent's name, or part*", agent.nodes),
    tenant && labelled(agent ? "Only in this tenant (optional)" : "The tenant's exact name", tenant.nodes),
    labelled("Note (optional)", note),
    h("div.buttons", confirm, h("button", { type: "button", onclick: () => dialog.close() }, "Cancel")),
    problem,
  );
}
