// Entry point: sign-in and routing.

import { conversation, conversations } from "./conversations.js";
import { decisions } from "./decisions.js";
import { h, put, say, spelled, text } from "./dom.js";
import { haltBanner } from "./halts.js";
import { inbox } from "./inbox.js";
import { forgetPlaces, leavePlace, moveByArrow, placeAt, returnTo } from "./lists.js";
import { overview } from "./overview.js";
import { counted, number } from "./parts.js";
import { get, keepToken, poll, report, session, signOut, takeToken } from "./session.js";
import { signInForm } from "./signin.js";

const VIEWS = { inbox, decisions, conversations, conversation, overview };
const [main, nav] = ["main", "nav"].map((tag) => document.querySelector(tag));
const byId = (id) => document.getElementById(id);
let visit = new AbortController(); // aborted on sign-out
let shown = null;
let waiting = 0;
let drawHalts = null;
let isGoingUp = false; // by a link such as "All conversations", which returns as Back does

function updateTitle() {
  const view = nav.querySelector("[aria-current]")?.firstChild.textContent.trim();
  document.title = `${waiting ? `(${waiting}) ` : ""}${view ? `${view} · ` : ""}normstream`;
}

/** `left` is the address that the reader comes from, if any. */
function route(left) {
  const [, asked, rest] = /^#\/(\w*)\??(.*)/s.exec(location.hash) ?? [];
  const name = Object.hasOwn(VIEWS, asked) ? asked : "inbox";
  const params = Object.fromEntries(new URLSearchParams(rest));
  if (left) leavePlace(left, shown.memory);
  // A step of the browser's history has a state only if it was shown before.
  const known = history.state || isGoingUp ? placeAt(location.hash) : undefined;
  history.replaceState("shown", "");
  isGoingUp = false;
  if (!(shown?.name === name && shown.go?.(params))) open(name, params, known?.memory ?? {});
  drawHalts();
  returnTo(known);
}

function open(name, params, memory) {
  const isFirst = !shown;
  shown?.life.abort();
  const life = new AbortController();
  shown = { name, life, memory, ...VIEWS[name](params, life.signal, memory) };
  put(main, shown.node);
  for (const link of nav.children) {
    if (link.hash.startsWith(`#/${name}`)) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  updateTitle();
  if (!isFirst) main.focus({ preventScroll: true });
}

function enter(state) {
  session.approver = state.approver;
  keepToken();
  nav.hidden = false;
  put(
    byId("who"),
    h("span.where", text(state.where)),
    h("span", state.approver ? [h("b", text(state.approver)), " · approver"] : "Viewer"),
    h("button.plain", { type: "button", onclick: () => signOut() }, "Sign out"),
  );
  drawHalts = haltBanner(byId("halts"), visit.signal, (halt) => shown?.showsHalt?.(halt));
  route();
}

function count(state) {
  if (state.waiting > waiting) say(byId("announce"), `${counted(state.waiting, "request")} waiting`);
  waiting = state.waiting;
  byId("waiting").hidden = !waiting;
  say(byId("waiting"), number(waiting));
  updateTitle();
}

function leave() {
  visit.abort();
  shown?.life.abort();
  shown = null;
  forgetPlaces();
  nav.hidden = true;
  nav.querySelector("[aria-current]")?.removeAttribute("aria-current");
  document.querySelector("dialog")?.remove();
  put(byId("who"));
  report(visit, null);
  count({ waiting: 0 });
}

function start() {
  leave();
  if (!session.token) return askForLink();
  const { signal } = (visit = new AbortController());
  const check = async () => {
    const state = await get("state");
    if (signal.aborted) return;
    session.skew = state.now - Date.now() / 1000;
    report(visit, state.error && spelled(state.error));
    if (!shown) enter(state);
    count(state);
  };
  poll(signal, 1, check, { whileHidden: true });
}

function askForLink(why) {
  leave();
  put(main, signInForm(why, start));
}

session.onSignOut = askForLink;
byId("skip").addEventListener("click", () => main.focus());
main.addEventListener("click", (event) => (isGoingUp = Boolean(event.target.closest("a.back"))));
addEventListener("keydown", (event) => {
  const link = moveByArrow(event);
  if (link) shown.arrive?.(link);
});
addEventListener("hashchange", ({ oldURL }) => (takeToken() ? start() : shown && route(new URL(oldURL).hash)));
history.scrollRestoration = "manual";
takeToken();
start();
