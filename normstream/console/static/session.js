// API client. The token is removed from the address bar at once, and sent only in a header.

import { say } from "./dom.js";

const STORED = `normstream ${location.pathname}`;
const SIGNED_OUT = `${STORED} signed out`; // changes at every sign-out, which tells the other tabs
const HINT = `${STORED} hint`; // what the provider needs to sign this person out
const ATTEMPT = `${STORED} attempt`;
const ASK_AGAIN = `${STORED} ask again`;

export const session = { token: "", approver: null, skew: 0, onSignOut() {} };

function stored(use, where = "localStorage") {
  try {
    return use(window[where]);
  } catch {
    return null; // storage is switched off, so the sign-in lasts as long as the page
  }
}

const lastSignOut = () => stored((all) => all.getItem(SIGNED_OUT));
let knownSignOut = lastSignOut();

/** The provider's response, if it has just sent this tab back. It leaves the address bar at once. */
function takeResponse() {
  const response = Object.fromEntries(new URLSearchParams(location.search));
  if (!response.state) return null;
  const begun = JSON.parse(stored((all) => all.getItem(ATTEMPT), "sessionStorage"));
  stored((all) => all.removeItem(ATTEMPT), "sessionStorage");
  history.replaceState(null, "", location.pathname + (begun?.view ?? ""));
  return { attempt: begun?.attempt ?? "", response };
}
let returned = takeResponse();

/** Whether the address held a token. A session is never taken from there: it could be anyone's. */
export function takeToken() {
  const given = /^#token=(?!session)([\w.-]*)/.exec(location.hash)?.[1];
  if (given !== undefined) history.replaceState(null, "", `${location.pathname}#/inbox`);
  const kept = !returned?.attempt && stored((all) => all.getItem(STORED));
  session.token = given ?? (session.token || kept || "");
  if (session.token) returned = null;
  return given !== undefined;
}

export function keepToken() {
  stored((all) => all.setItem(STORED, session.token));
}

/** Leaves for the provider's page. The tab comes back to the view that it is on. */
export async function beginSignIn() {
  const again = Boolean(stored((all) => all.getItem(ASK_AGAIN)));
  const { url, attempt } = await post("session/begin", { again });
  stored((all) => all.setItem(ATTEMPT, JSON.stringify({ attempt, view: location.hash })), "sessionStorage");
  location.assign(url);
}

/** Whether this tab was back from the provider, and now has a session. */
export async function finishSignIn() {
  const given = returned;
  returned = null;
  if (!given) return false;
  // If the console refuses this account, the next try must be able to use another.
  stored((all) => all.setItem(ASK_AGAIN, "yes"));
  const { token, hint } = await post("session/finish", given);
  stored((all) => all.removeItem(ASK_AGAIN));
  stored((all) => all.setItem(HINT, hint));
  session.token = token;
  return true;
}

function dropToken(why) {
  stored((all) => all.getItem(STORED) === session.token && all.removeItem(STORED));
  Object.assign(session, { token: "", approver: null });
  session.onSignOut(why);
}

/** Ends a session on the server, however long that takes. Then the provider may end its own. */
async function revoke(token, hint) {
  stored((all) => all.setItem(ASK_AGAIN, "yes")); // or the next person would be signed in as this one
  for (;;) {
    try {
      const { url } = await send("session/end", { method: "POST", body: JSON.stringify({ token, hint }), keepalive: true });
      if (url) location.assign(url);
      break;
    } catch (error) {
      if (error.status === 401) break;
      report(revoke, `your sign-out is not confirmed yet, so leave this tab open (${error.message})`);
      await new Promise((resolve) => setTimeout(resolve, 2000));
    }
  }
  report(revoke, null);
}

function endSession(hint) {
  const { token } = session;
  knownSignOut = lastSignOut();
  drafts.clear();
  dropToken();
  if (token.startsWith("session.")) revoke(token, hint ?? "");
}

/** Signs out every tab of this browser. */
export function signOut() {
  const hint = stored((all) => all.getItem(HINT));
  stored((all) => [STORED, HINT].forEach((key) => all.removeItem(key)));
  stored((all) => all.setItem(SIGNED_OUT, Math.random()));
  endSession(hint);
}

function followOtherTabs() {
  if (knownSignOut !== lastSignOut()) endSession();
}
addEventListener("storage", followOtherTabs);

const DRAFTS = `${STORED} drafts`;
let unsent = JSON.parse(stored((all) => all.getItem(DRAFTS), "sessionStorage")) ?? {};
const keepDrafts = () => stored((all) => all.setItem(DRAFTS, JSON.stringify(unsent)), "sessionStorage");

/** Unsent text. It survives a reload of this tab, and only its author gets it back. */
export const drafts = {
  get: (key) => unsent[`${key} ${session.approver}`] ?? "",
  set(key, words) {
    unsent[`${key} ${session.approver}`] = words || undefined;
    keepDrafts();
  },
  clear() {
    unsent = {};
    keepDrafts();
  },
};

async function send(path, options) {
  followOtherTabs(); // a tab that the browser had put to sleep has missed the event
  const { token } = session;
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(`api/${path}`, { headers, ...options });
  } catch {
    throw new Error("the console can't be reached");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const error = new Error(body?.error ?? `the console answered with status ${response.status}`);
  if (response.status === 401 && token && token === session.token) dropToken(error.message);
  throw Object.assign(error, { status: response.status });
}

export function query(params) {
  return new URLSearchParams(Object.entries(params).filter(([, v]) => v != null && v !== ""));
}

export function get(path, params = {}) {
  return send(`${path}?${query(params)}`, { signal: AbortSignal.timeout(20_000) });
}

export function post(path, body) {
  return send(path, { method: "POST", body: JSON.stringify(body) });
}

/** The server's time, in seconds. */
export function now() {
  return Date.now() / 1000 + session.skew;
}

const errors = new Map();

export function report(source, why) {
  if (why) errors.set(source, why);
  else errors.delete(source);
  const [first] = errors.values();
  say(document.getElementById("error"), first ? `This page may be out of date: ${first}.` : "");
}

/** Runs `work` now and after each pause, never twice at once. Returns a way to run it sooner. */
export function poll(signal, seconds, work, { whileHidden = false } = {}) {
  let timer;
  let running = false;
  let again = false;
  async function run() {
    clearTimeout(timer);
    again = running;
    if (running || signal.aborted) return;
    running = true;
    try {
      if (whileHidden || !document.hidden) await work();
      report(run, null);
    } catch (error) {
      if (!signal.aborted) report(run, error.message);
    }
    running = false;
    timer = setTimeout(run, again ? 0 : seconds * 1000);
  }
  signal.addEventListener("abort", () => report(run, null));
  document.addEventListener("visibilitychange", run, { signal });
  queueMicrotask(run);
  return run;
}
