// Approval request card. Changing content sits below the buttons, so that they never move.

import { h, put, redraw, say, text } from "./dom.js";
import {
  clock, conversationUrl, counted, headline, duration, empty, fields, finding, labelled, place,
  sentence, signoff, tenantBadge,
} from "./parts.js";
import { drafts, get, now, post, session } from "./session.js";
import { timeline } from "./timeline.js";

const ARMING_MS = 500; // buttons start disabled, to ignore a click meant for the previous card
const OUTCOMES = {
  allow: ["Approved", "Approved. It may go ahead."],
  block: ["Blocked", "Approved, but a halt, a limit or the policy now in force blocks it."],
  pending: [null, "Your approval is recorded. It needs more answers."],
  denied: ["Denied", "Denied. It is blocked."],
};
const MARKS = {
  "mark.code": "Characters that can't be seen are shown by their codes.",
  "mark.mixed": "An underlined word mixes alphabets, so it may not be what it looks like.",
};

export function requestCard(id, signal, focus, onClosed) {
  const body = h("div", h("p.muted", "Loading…"));
  const node = h("div", h("a.back", { href: place("inbox", {}) }, "← All requests"), body);
  const [left, signoffs, onward] = [h("span"), h("div"), h("div")];
  const outcome = h("p.outcome", { role: "status", tabindex: -1 });
  const note = h("textarea", { rows: 2, maxlength: 2000, oninput: () => drafts.set(id, note.value) });
  const approve = h("button.primary", { type: "button", onclick: () => answer(true) }, "Approve");
  const deny = h("button.danger", { type: "button", onclick: () => answer(false) }, "Deny");
  const state = { armed: false, sending: false, signed: false, closed: false, said: "", steps: [] };
  let request = null;
  let next = null;
  note.value = drafts.get(id);

  function paint() {
    if (!request) return;
    const settled = state.steps.find((step) => step.approval === id && step.verdict !== "pending");
    const closed = state.closed || Boolean(settled);
    const votes = settled?.signoffs ?? request.signoffs;
    const signed = state.signed || votes.some(({ by }) => by === session.approver);
    deny.disabled = !state.armed || state.sending || closed;
    approve.disabled = deny.disabled || signed;
    note.readOnly = closed;
    say(left, closed ? "Closed" : `${duration(request.expires - now())} left`);
    const ending = settled ? (settled.verdict === "allow" ? "allowed" : "blocked") : "no longer open";
    const why = request.expires <= now() && !votes.length ? "Nobody answered in time, so it is blocked." : `This request is ${ending}.`;
    say(outcome, state.said || (closed ? why : ""));
    redraw(signoffs, votes, () => votes.map(signoff));
    redraw(onward, (closed || signed) && next, (to) =>
      to && h("a.button", { href: place("inbox", { id: to }) }, "Next request"),
    );
  }

  async function answer(approving) {
    Object.assign(state, { sending: true, said: "Sending…" });
    outcome.focus({ preventScroll: true });
    paint();
    try {
      const { verdict } = await post("answer", { approval: id, approve: approving, note: note.value });
      const [how, said] = OUTCOMES[approving ? verdict : "denied"];
      Object.assign(state, { said, signed: true, closed: Boolean(how), interim: !how });
      drafts.set(id, "");
      if (how) onClosed(how);
    } catch (error) {
      const lead = error.status < 500 ? "Your answer was not taken" : "Your answer is not confirmed, and may still take effect";
      Object.assign(state, { said: `${lead}: ${error.message}.`, interim: !(error.status < 500) });
    }
    state.sending = false;
    paint();
  }

  function show() {
    const title = h("h2", { tabindex: -1 }, headline(request));
    const others = request.others.filter(({ name }) => name !== "id" && name !== "tenant");
    const legend = h("div");
    const story = timeline({ conversation: request.conversation, tenant: request.tenant, approval: id }, signal, {
      onSteps(steps) {
        state.steps = steps;
        paint();
      },
    });
    put(
      body,
      h(
        "section.card.request",
        { "aria-label": "Request" },
        h("div.title", title, h("span.badge.pending.timer", left)),
        h("p.muted", "In ", h("a", { href: conversationUrl(request) }, text(request.conversation)), " ", tenantBadge(request), ` · asked at ${clock(request.asked)}`),
        h("h3", "Why it is held"),
        request.findings.map(finding),
        request.needs.filter((needed) => needed.by || needed.quorum > 1).map(terms),
        request.kind === "tool_call" && [h("h3", "Arguments"), fields(request.args) || h("p.muted", "None")],
        request.said.length > 0 && [h("h3", "Content"), fields(request.said)],
        others.length > 0 && [h("h3", "Sent with it"), fields(others)],
        legend,
        request.hidden > 0 && h("p.muted", `${counted(request.hidden, "sensitive value")} hidden, shown as [kind:code]. Equal codes mean equal values.`),
        session.approver
          ? h("div.answer", labelled("Note (optional; a denied agent is told it)", note), h("div.buttons", approve, deny))
          : h("p.muted", "You are a viewer. Answering needs an approver's link."),
        outcome,
        signoffs,
        onward,
      ),
      h("section", { "aria-label": "The conversation so far" }, h("h2", "The conversation so far"), story.node),
    );
    put(legend, Object.entries(MARKS).map(([mark, meaning]) => body.querySelector(mark) && h("p.problem", meaning)));
    if (focus) title.focus({ preventScroll: true });
    setTimeout(() => paint((state.armed = true)), ARMING_MS);
    paint();
  }

  async function load() {
    try {
      request = await get("request", { id });
      if (!signal.aborted) show();
    } catch (error) {
      put(body, empty(sentence(error.message)));
      if (error.status !== 404) setTimeout(() => signal.aborted || load(), 2000);
    }
  }

  /** `row` is what the list knows of this request. */
  function update(row, nextId) {
    next = nextId;
    if (request && row) request.signoffs = row.request.signoffs;
    if (row?.closed && !state.closed) Object.assign(state, { closed: true }, state.interim && { said: "" });
    paint();
  }

  load();
  return { node, update };
}

function terms({ rule, by, quorum }) {
  const who = by ? [" from: ", text(by.join(", "))] : " from different people";
  return h("p.muted", text(rule), ` needs ${counted(quorum, "approval")}`, who, ".");
}
