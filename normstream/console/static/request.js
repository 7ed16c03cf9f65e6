// Approval request card. Changing content sits below the buttons, so that they never move.

import { endingTone, endingWords, failure, wasRefused } from "./answers.js";
import { h, put, redraw, say, spelled, text } from "./dom.js";
import { grantChoice } from "./grants.js";
import {
  clock, conversationUrl, counted, headline, duration, empty, finding, labelled, sentence, signoff,
  tenantBadge, wholeEvent,
} from "./parts.js";
import { drafts, get, now, poll, post, session } from "./session.js";
import { timeline } from "./timeline.js";

const ARMING_MS = 500; // buttons start disabled, to ignore a click meant for the previous card
const OUTCOMES = {
  allow: "Approved. It may go ahead.",
  block: "Approved, but a halt, a limit or the policy now in force blocks it.",
  pending: "Your approval is recorded. It needs more answers.",
  denied: "Denied. It is blocked.",
};

/** `address(id)` is where a request is read; with no id, the list. */
export function requestCard(id, signal, focus, address, onAnswer) {
  const body = h("div", h("p.muted", "Loading…"));
  const node = h("div", h("a.back", { href: address() }, "← All requests"), body);
  const [timer, signoffs, onward, warning] = [h("span"), h("div"), h("div"), h("div", { role: "alert" })];
  const outcome = h("div.outcome", { role: "status", tabindex: -1 });
  const note = h("textarea", { rows: 2, maxlength: 2000, oninput: () => drafts.set(id, note.value) });
  const approve = h("button.primary", { type: "button", onclick: () => answer(true) }, "Approve");
  const deny = h("button.danger", { type: "button", onclick: () => answer(false) }, "Deny");
  // `said` is what became of this person's own answer. `lost` is the same, if it did not count.
  const state = { armed: false, sending: false, signed: false, closed: false, said: "", lost: "", obstacles: [], steps: [] };
  let [request, grant, next] = [null, null, null];
  note.value = drafts.get(id);

  function paint() {
    if (!request) return;
    const { ending } = request;
    const settled = state.steps.find((step) => step.approval === id && step.verdict !== "pending");
    const closed = state.closed || Boolean(request.closed || settled);
    const votes = settled?.signoffs ?? request.signoffs;
    const isIdle = state.armed && !state.sending && !closed;
    deny.disabled = !isIdle || Boolean(request.notDeny);
    approve.disabled = !isIdle || state.signed || Boolean(request.notApprove);
    note.readOnly = closed;
    timer.className = `badge timer ${closed ? endingTone(ending) : "pending"}`;
    say(timer, closed ? endingWords(ending) : `${duration(request.expires - now())} left`);
    const obstacles = closed ? [] : state.obstacles;
    say(approve, obstacles.length ? "Approve anyway" : "Approve");
    redraw(warning, obstacles, () => obstacles.length > 0 && obstacleNotice(obstacles));
    const refusal = !closed && session.approver && request.notApprove;
    const said = state.said || (refusal && !state.lost ? spelled(`${refusal}.`) : "");
    redraw(outcome, [ending, said, state.lost, closed], () => [
      state.lost && h("p.problem", state.lost),
      ending && endingNotice(ending, address),
      said && !(closed && state.isInterim) && h("p", said),
    ]);
    redraw(signoffs, votes, () => votes.map(signoff));
    redraw(onward, (closed || state.signed || Boolean(refusal)) && [next], (to) =>
      to && (to[0] ? h("a.button", { href: address(to[0]) }, "Next request") : session.approver && h("p.muted", "No other listed request needs your answer.")),
    );
  }

  async function answer(approving) {
    Object.assign(state, { sending: true, said: "Sending…", lost: "" });
    outcome.focus({ preventScroll: true });
    paint();
    try {
      // Someone who has not been shown an obstacle is warned first, and nothing is sent.
      const terms = approving ? { ...grant.terms(), careful: !state.obstacles.length } : {};
      const { verdict, obstacles } = await post("answer", { approval: id, approve: approving, note: note.value, ...terms });
      if (obstacles) {
        Object.assign(state, { obstacles, said: "Your approval was not sent.", isInterim: true });
        arm();
      } else {
        const isInterim = verdict === "pending";
        Object.assign(state, { said: OUTCOMES[approving ? verdict : "denied"], signed: true, closed: !isInterim, isInterim });
        drafts.set(id, "");
      }
    } catch (error) {
      Object.assign(state, { said: "", lost: failure(error, approving), isFinal: wasRefused(error) });
    }
    state.sending = false;
    paint();
    outcome.scrollIntoView({ block: "nearest" });
    onAnswer();
  }

  function arm() {
    state.armed = false;
    setTimeout(() => paint((state.armed = true)), ARMING_MS);
  }

  function show() {
    const title = h("h2", { tabindex: -1 }, headline(request));
    const story = timeline({ conversation: request.conversation, tenant: request.tenant, approval: id }, signal, {
      onSteps(steps) {
        state.steps = steps;
        paint();
      },
    });
    grant = grantChoice(request);
    const form = session.approver
      ? h("div.answer", labelled("Note (optional; a denied agent is told it)", note), grant.node, h("div.buttons", approve, deny))
      : h("p.muted", "You are a viewer. Only an approver can answer.");
    put(
      body,
      h(
        "section.card.request",
        { "aria-label": "Request" },
        h("div.title", title, timer),
        h("p.muted", "In ", h("a", { href: conversationUrl(request) }, text(request.conversation)), " ", tenantBadge(request), request.asked && ` · asked at ${clock(request.asked)}`),
        h("h3", request.closed ? "Why it was held" : "Why it is held"),
        request.findings.map(finding),
        request.needs.filter((needed) => needed.by || needed.quorum > 1).map(terms),
        wholeEvent(request),
        !request.closed && form,
        warning,
        outcome,
        signoffs,
        onward,
      ),
      h("section", { "aria-label": "The conversation so far" }, h("h2", "The conversation so far"), story.node),
    );
    if (focus) title.focus({ preventScroll: true });
    arm();
    paint();
    poll(signal, 2, watch);
  }

  /** Follows the request by itself, since the list may not have it. */
  async function watch() {
    if (request.ending) return;
    const [endings, { obstacles }] = await Promise.all([get("endings", { ids: id }), get("obstacles", { id })]);
    if (obstacles.length && !state.obstacles.length) arm(); // a click now was not meant "anyway"
    state.obstacles = obstacles;
    if (id in endings) closeWith(endings[id]);
    paint();
  }

  function closeWith(ending) {
    state.closed = true;
    request.ending ??= ending;
    if (request.ending && !state.isFinal) state.lost = ""; // the log has settled what was in doubt
  }

  async function load() {
    try {
      request = await get("request", { id });
      if (!signal.aborted) show();
    } catch (error) {
      put(body, empty(sentence(error.message)));
      if (!wasRefused(error)) setTimeout(() => signal.aborted || load(), 2000);
    }
  }

  /** `row` is what the list knows of this request. */
  function update(row, nextId) {
    next = nextId;
    if (request && row?.closed) closeWith(row.ending);
    else if (request && row) for (const name of ["signoffs", "notApprove", "notDeny"]) request[name] = row.request[name];
    paint();
  }

  load();
  return { node, update };
}

function obstacleNotice(obstacles) {
  const advice = "If you approve it now, it is blocked for good. If you leave it open, you can approve it once this has changed.";
  return h("div.notice-box.block", h("div", h("b", "An approval would be blocked"), obstacles.map(finding), h("p.muted", advice)));
}

function endingNotice(ending, address) {
  const more = {
    expired: "Too few people answered in time, so it is blocked.",
    withdrawn: "The agent stopped waiting, so it does not run.",
    replaced: ["Another rule now holds it. ", h("a", { href: address(ending.next) }, "Open the new request")],
  }[ending.how];
  const why = ending.blocked ? text(sentence(ending.blocked)) : more;
  return h(`div.notice-box.${endingTone(ending)}`, h("div", h("b", endingWords(ending)), ` at ${clock(ending.time)}. `, why));
}

function terms({ rule, by, quorum }) {
  const who = by ? [" from: ", text(by.join(", "))] : " from different people";
  return h("p.muted", text(rule), ` needs ${counted(quorum, "approval")}`, who, ".");
}
