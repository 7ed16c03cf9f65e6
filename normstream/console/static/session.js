// API client. The token is removed from the address bar at once, and sent only in a header.

import { say } from "./dom.js";

const STORED = `normstream ${location.pathname}`;
const SIGNED_OUT = `${STORED} signed out`; // changes at every sign-out, which tells the other tabs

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

/** Whether the address held a token. */
export function takeToken() {
  const given = /^#token=([\w.-]*)/.exec(location.hash)?.[1];
  if (given !== undefined) history.replaceState(null, "", `${location.pathname}#/inbox`);
  session.token = given ?? (session.token || stored((all) => all.getItem(STORED)) || "");
  return given !== undefined;
}

export function keepToken() {
  stored((all) => all.setItem(STORED, session.token));
}

function dropToken(why) {
  stored((all) => all.getItem(STORED) === session.token && all.removeItem(STORED));
  Object.assign(session, { token: "", approver: null });
  session.onSignOut(why);
}

function endSession() {
  knownSignOut = lastSignOut();
  drafts.clear();
  dropToken();
}

/** Signs out every tab of this browser. */
export function signOut() {
  stored((all) => all.removeItem(STORED));
  stored((all) => all.setItem(SIGNED_OUT, Math.random()));
  endSession();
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
  if (response.status === 401 && token === session.token) dropToken(error.message);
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
