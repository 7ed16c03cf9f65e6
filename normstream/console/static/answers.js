// Answers: how a request ended, and the dialog that answers several at once.

import { h, put, say, spelled, text } from "./dom.js";
import { badge, counted, finding, fullName, headline, labelled, modal, sentence, wholeEvent } from "./parts.js";
import { get, post } from "./session.js";

const ENDINGS = { approved: "allow", denied: "block", expired: "observed", withdrawn: "observed", replaced: "observed" };
const RESULTS = { allow: ["allow", "Approved"], block: ["block", "Approved, but blocked"], pending: ["pending", "Needs more answers"] };

/** Such as "Denied by bo". Without an `ending`, the log has not said yet. */
export function endingWords(ending) {
  if (!ending) return "Closed";
  const by = ending.by.length ? ` by ${spelled(ending.by.join(" and "))}` : "";
  return `${sentence(ending.how).slice(0, -1)}${by}${ending.blocked ? ", but blocked" : ""}`;
}

export const endingTone = (ending) => (ending?.blocked ? "block" : (ENDINGS[ending?.how] ?? "observed"));

/** An answer that timed out may be on the log, and then still counts. */
export const wasRefused = (error) => error.status < 500;

export function failure(error, approving) {
  const answer = approving ? "Your approval" : "Your denial";
  return `${answer} ${wasRefused(error) ? "did not count" : "is not confirmed, and may still take effect"}: ${spelled(error.message)}.`;
}

/** Shows each request in full, then sends the same answer to one after another. */
export async function answerSeveral(ids, approving, done) {
  const verb = approving ? "Approve" : "Deny";
  const note = h("input", { maxlength: 2000, autocomplete: "off" });
  const confirm = h(approving ? "button.primary" : "button.danger", { disabled: true }, `${verb} ${ids.length}`);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const summary = h("p.outcome", { role: "status" });
  const items = ids.map((id) => ({ id, node: h("li", h("p.muted", "Loading…")), result: h("div"), isShown: false }));

  async function answer({ id, result }) {
    try {
      const { verdict, obstacles } = await post("answer", { approval: id, approve: approving, note: note.value, careful: true });
      if (obstacles) put(result, badge("block", "Left open"), " An approval would be blocked:", obstacles.map(finding));
      else put(result, approving ? badge(...RESULTS[verdict]) : badge("block", "Denied"));
      return !obstacles;
    } catch (error) {
      put(result, h("p.problem", failure(error, approving)));
      return false;
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = note.readOnly = true;
    say(cancel, "Close");
    let taken = 0;
    for (const item of items) {
      if (!dialog.open) break;
      if (item.isShown && (await answer(item))) taken += 1;
      say(summary, `${taken} of ${counted(items.length, "answer")} counted.`);
    }
    done();
  }

  const dialog = modal(
    onsubmit,
    `${verb} ${counted(ids.length, "request")}?`,
    h("ol.several", items.map((item) => item.node)),
    labelled("Note for each (optional)", note),
    h("div.buttons", confirm, cancel),
    summary,
  );
  dialog.classList.add("wide");
  for (const item of items) {
    if (!dialog.open) return;
    try {
      const request = await get("request", { id: item.id });
      put(item.node, h("div", headline(request), h("span.muted", " in ", text(fullName(request)))), item.result, request.findings.map(finding), wholeEvent(request));
      item.isShown = true;
    } catch (error) {
      put(item.node, h("p.problem", "Not answered, because it can't be shown: ", text(error.message)));
    }
  }
  confirm.disabled = false;
}
