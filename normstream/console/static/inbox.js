// Inbox view. A refresh adds new approval requests and greys out closed ones.
// Closed rows are removed on request or after idle time. Only the reader changes the open request.

import { answerSeveral, endingTone, endingWords } from "./answers.js";
import { h, keyed, put, redraw, say, spelled, text } from "./dom.js";
import {
  badge, choice, counted, headline, duration, empty, filters, fullName, isInUse, isWide, labelled,
  number, place, rewrite, textSearch,
} from "./parts.js";
import { requestCard } from "./request.js";
import { get, now, poll, session } from "./session.js";

const PAGE = 200;
const MOST_CLOSED = 300;
const MOST_ASKED = 100; // endings in one request
const IDLE_MS = 120_000;
const ORDERS = { "": "Oldest first", expires: "Least time left" };

export function inbox(params, signal, memory) {
  let rows = new Map();
  const list = h("ul.requests", { "aria-label": "Requests" });
  const [summary, detail, nothing, end] = [h("span.muted"), h("div.detail"), h("div"), h("div.ending")];
  const clear = h("button.plain.absent", { type: "button", onclick: clearClosed }, "Clear closed");
  const more = h("button", { type: "button", onclick: () => refresh((memory.limit += PAGE)) }, "Show more");
  const { form, values } = filters("inbox", restart, textSearch(params.text), labelled("Order", choice("sort", ORDERS, params.sort)));
  const all = h("input", { type: "checkbox", onchange: () => select(open(), all.checked) });
  const together = (approving, kind, label) =>
    h(kind, { type: "button", onclick: () => answerSeveral(selected().map((row) => row.request.id), approving, refresh) }, label);
  const buttons = [together(true, "button", "Approve…"), together(false, "button", "Deny…")];
  const count = h("span", "Select all");
  const bulk = h("div.bulk", h("label", all, count), buttons);
  const node = h(
    "div.inbox",
    h("div.title", h("h1", "Inbox"), summary, clear),
    form,
    nothing,
    h("div.queue", session.approver && bulk, list, end),
    detail,
  );
  let chosen = null;
  let touched = Date.now();
  let isFresh = false;
  memory.limit ??= PAGE;
  for (const type of ["pointermove", "pointerdown", "keydown", "scroll", "visibilitychange"]) {
    document.addEventListener(type, () => (touched = Date.now()), { signal, capture: true });
  }

  const open = () => [...rows.values()].filter((row) => !row.closed);
  const selected = () => open().filter((row) => row.box.checked);
  const address = (id) => place("inbox", { ...values(), id });

  function addRow(request) {
    const [left, progress] = [h("span.left"), h("span")];
    const label = `Select ${spelled(`${request.tool ?? request.agent} ${request.text.slice(0, 80)}`)}`;
    const box = h("input", { type: "checkbox", "aria-label": label, onchange: paint });
    const link = h(
      "a",
      { href: address(request.id) },
      h("span.line", headline(request)),
      h("span.about", h("span.line.excerpt", text(request.text)), progress),
      h("span.about.muted", h("span.line.tail", text(fullName(request))), left),
    );
    const item = h("li", session.approver && h("label", box), link);
    rows.set(request.id, { request, item, box, link, left, progress, closed: false, ending: null });
  }

  function select(some, checked) {
    for (const row of some) row.box.checked = checked && !row.request.notDeny;
    paint();
  }

  function restart() {
    [rows, isFresh, memory.limit] = [new Map(), false, PAGE];
    choose(undefined);
    refresh();
  }

  function dropClosed(spared) {
    for (const [id, row] of rows) if (row.closed && id !== spared) rows.delete(id);
  }

  function clearClosed() {
    const wasShown = rows.get(chosen?.id)?.closed;
    dropClosed();
    if (wasShown) {
      rewrite(address());
      go(values());
    }
    paint();
    node.closest("main").focus();
  }

  /** The first request after the chosen one, going round, that this person can approve. */
  function nextId() {
    const inOrder = [...rows.values()];
    const at = inOrder.indexOf(rows.get(chosen?.id));
    const others = [...inOrder.slice(at + 1), ...inOrder.slice(0, Math.max(at, 0))];
    return others.find((row) => !row.closed && !(session.approver && row.request.notApprove))?.request.id;
  }

  function paint() {
    keyed(list, [...rows.values()], (row) => row, (row) => row.item);
    for (const [id, { request, box, link, left, progress, closed, ending }] of rows) {
      say(left, closed ? endingWords(ending) : `${duration(request.expires - now())} left`);
      left.className = `left ${closed ? endingTone(ending) : request.expires - now() < 300 ? "block" : ""}`;
      redraw(progress, !closed && request.quorum > 1 && `${request.signed} of ${request.quorum}`, (words) => words && badge("pending", words));
      box.disabled = closed || Boolean(request.notDeny);
      box.checked &&= !box.disabled;
      link.classList.toggle("closed", closed);
      link.setAttribute("aria-current", id === chosen?.id);
    }
    const picked = selected().length;
    say(count, picked ? `${number(picked)} selected` : "Select all");
    all.checked = picked > 0;
    for (const button of buttons) button.classList.toggle("absent", !picked);
    bulk.hidden = !rows.size;
    clear.classList.toggle("absent", open().length === rows.size);
    chosen?.card.update(rows.get(chosen.id), nextId());
  }

  function choose(id, focus) {
    if (id !== chosen?.id) {
      chosen?.life.abort();
      const life = new AbortController();
      chosen = id ? { id, life, card: requestCard(id, AbortSignal.any([signal, life.signal]), focus, address, () => refresh()) } : null;
      put(detail, chosen?.card.node);
    }
    paint();
  }

  /** Returns false if the address has other filters, which need a new view. */
  function go({ id, ...filtered }) {
    if (place("inbox", { text: filtered.text, sort: filtered.sort }) !== address()) return false;
    node.classList.toggle("reading", Boolean(id));
    choose(id ?? (isWide() ? open()[0]?.request.id : undefined), Boolean(id));
    return true;
  }

  /** An arrow key has moved to this link. The focus stays in the list. */
  function arrive(link) {
    if (!isWide()) return;
    rewrite(link.hash);
    choose([...rows.values()].find((row) => row.link === link).request.id, false);
  }

  /** A row that the server no longer lists has closed, or has only moved past the last page. */
  async function findEndings(listed) {
    const missing = [...rows].filter(([id, row]) => !listed.has(id) && !row.ending);
    const asked = missing.sort(([, a], [, b]) => a.closed - b.closed).slice(0, MOST_ASKED);
    if (!asked.length) return;
    const endings = await get("endings", { ids: asked.map(([id]) => id).join() });
    for (const [id, row] of asked) if (id in endings) Object.assign(row, { closed: true, ending: endings[id] });
  }

  // The server caches the list. A row stays once it is added, so the first list must be current:
  // a cached one could hold requests that were answered before this view opened.
  const refresh = poll(signal, 1, async () => {
    const [known, typed] = [rows, values()];
    const { requests, waiting, matching } = await get("inbox", { ...typed, limit: memory.limit, fresh: !isFresh });
    await findEndings(new Set(requests.map((request) => request.id)));
    if (known !== rows) return; // the filters have changed meanwhile
    const isCrowded = rows.size - open().length > MOST_CLOSED && !list.matches(":hover");
    if (isCrowded || Date.now() - touched > IDLE_MS) dropClosed(chosen?.id);
    for (const request of requests) {
      if (rows.has(request.id)) rows.get(request.id).request = request;
      else addRow(request);
    }
    if (typed.sort && !isInUse(list)) rows = new Map([...rows].sort(([, a], [, b]) => a.request.expires - b.request.expires));
    say(summary, `${counted(waiting, "request")} waiting${typed.text ? `; ${number(matching)} found` : ""}`);
    redraw(end, matching - requests.length, (unlisted) => unlisted > 0 && [more, h("span.muted", `${number(unlisted)} not listed yet`)]);
    if (!chosen && isWide()) choose(open()[0]?.request.id, false);
    redraw(nothing, rows.size === 0 && !chosen && [waiting > 0], (state) => state && emptyInbox(...state));
    paint();
    if (!isFresh) list.scrollTop = (rows.get(chosen?.id)?.item.offsetTop ?? 0) - list.clientHeight / 2;
    isFresh = true;
  });
  go(params);
  return { node, go, arrive };
}

function emptyInbox(isFiltered) {
  if (isFiltered) return empty("No open request fits this search");
  return empty("Nothing is waiting for approval", "A call that the policy holds for a person appears here.");
}
