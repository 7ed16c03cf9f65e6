// Lists: live updates and paging, arrow keys, and the place that Back returns to.

import { h, keyed, redraw, say } from "./dom.js";
import { counted, isInUse } from "./parts.js";
import { poll } from "./session.js";

/**
 * A list that follows the log until someone reads it, pauses it or asks for more.
 * `load(shown)` gives the `items` after those, and whether there are `more`. `ending(page)` draws
 * what follows the last row. `memory` outlasts the view, so that Back finds the same rows.
 */
export function liveList(list, signal, memory, { noun, seconds, load, keyOf, row, ending }) {
  const [status, end] = [h("span.muted"), h("div.ending")];
  const pause = h("button", { type: "button", onclick: () => (memory.paused ? reset() : hold()) });
  const more = h("button", { type: "button", onclick: () => ask("more") }, "Show more");
  let wish = memory.page ? null : { for: "first" };

  function ask(what) {
    wish = { for: what };
    refresh();
  }

  function hold() {
    memory.paused = true;
    refresh();
  }

  function reset() {
    memory.paused = false;
    scrollTo(0, 0);
    ask("first");
  }

  function draw() {
    const { items, ...page } = memory.page;
    keyed(list, items, keyOf, row);
    const state = { ...page, shown: items.length, kept: items.length ? 0 : page.kept };
    redraw(end, state, () => (page.more ? [more, h("span.muted", `The latest ${counted(items.length, noun)} are listed.`)] : ending(state)));
  }

  const isHeld = () => !wish && (memory.paused || isInUse(list));
  const refresh = poll(signal, seconds, async () => {
    const asked = wish;
    if (asked?.for === "more") memory.paused = true;
    say(pause, memory.paused ? "Go live" : "Pause");
    say(status, memory.paused ? "Paused" : isHeld() ? "Holding still while you read" : "Live");
    if (isHeld()) return;
    const shown = asked?.for === "more" ? memory.page.items : [];
    const page = await load(shown);
    if (isHeld() || asked !== wish) return;
    wish = null;
    memory.page = { ...page, items: [...shown, ...page.items] };
    draw();
  });
  if (memory.page) draw();
  return { status, pause, end, reset };
}

const MOVES = { ArrowDown: 1, ArrowUp: -1 };

/** Moves the focus to the next or previous row of the page's list. Returns that row's link. */
export function moveByArrow(event) {
  const isTyping = event.target.closest("input:not([type=checkbox], [type=search]), textarea, select, dialog");
  if (!MOVES[event.key] || isTyping || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return null;
  const links = [...document.querySelectorAll("main :is(.rows, .requests) > li > a")];
  let at = links.findIndex((link) => link.parentNode.contains(event.target));
  if (at < 0) at = links.findIndex((link) => link.getAttribute("aria-current") === "true");
  const link = at < 0 ? links.find((each) => each.getBoundingClientRect().top > 0) : links[at + MOVES[event.key]];
  if (!link?.checkVisibility()) return null;
  event.preventDefault();
  link.focus();
  return link;
}

const MOST_PLACES = 20;
const places = new Map(); // by address

export const forgetPlaces = () => places.clear();

/** Notes how the page at this address was left. `memory` is the view's own. */
export function leavePlace(address, memory) {
  const links = [...document.querySelectorAll("main li > a")];
  places.delete(address);
  places.set(address, { memory, scroll: scrollY, focus: links.indexOf(document.activeElement) });
  if (places.size > MOST_PLACES) places.delete(places.keys().next().value);
}

export const placeAt = (address) => places.get(address);

const LOADING_MS = 3000;
let stopReturning = () => {};

/** Scrolls to a place, or else to the top. A view that is still loading is followed as it grows. */
export function returnTo({ scroll = 0, focus } = {}) {
  stopReturning();
  document.querySelectorAll("main li > a")[focus]?.focus({ preventScroll: true });
  const growth = new ResizeObserver(go);
  function go() {
    scrollTo(0, scroll);
    if (scrollY >= scroll - 1) growth.disconnect();
  }
  growth.observe(document.body);
  stopReturning = () => growth.disconnect();
  setTimeout(stopReturning, LOADING_MS);
  go();
}

/** The address of this view as it was last left, with its filters. */
export function lastAddress(view) {
  return [...places.keys()].findLast((each) => each.startsWith(`#/${view}`) && !/[?&]id=/.test(each)) ?? `#/${view}`;
}
