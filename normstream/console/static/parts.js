// UI components that several views share.

import { h, text } from "./dom.js";
import { now, query } from "./session.js";

export const VERDICTS = { allow: "Allowed", pending: "Held", block: "Blocked" };
const TONES = { approve: "pending", grant: "allow", block: "block", halt: "block", allow: "allow" };
const ACTIONS = { approve: "hold", "stay halted": "block after its halt" };
const DONE = { grant: "granted", mask: "masked" };
const MARKS = {
  "mark.code": "Characters that can't be seen are shown by their codes.",
  "mark.mixed": "An underlined word mixes alphabets, so it may not be what it looks like.",
};

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;
export const place = (view, params) => `#/${view}?${query(params)}`.replace(/\?$/, "");

export function duration(seconds) {
  const [all, minutes] = [Math.max(Math.floor(seconds), 0), Math.floor(seconds / 60)];
  if (all < 60) return `${all} s`;
  if (minutes < 60) return `${minutes} min ${all % 60} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat(undefined, CLOCK);
const EARLIER = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK });

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date(now() * 1000).toDateString();
  return (isToday ? TODAY : EARLIER).format(date);
}

export function time(seconds) {
  return h("time", { datetime: new Date(seconds * 1000).toISOString() }, clock(seconds));
}

export const badge = (tone, label) => h(`span.badge.${tone}`, label);
export const verdict = (step) => badge(step.verdict, VERDICTS[step.verdict]);

/** Such as "block", or in observe mode "would block". */
export function action(name, observed, to) {
  const label = observed ? `would ${ACTIONS[name] ?? name}` : (DONE[name] ?? ACTIONS[name] ?? name);
  return badge(observed ? "observed" : (TONES[name] ?? "notice"), [label, to && [" to ", text(to)]]);
}

export function finding(found) {
  return h(
    "div.finding",
    action(found.action, found.observed, found.to),
    " ",
    h("b", text(found.rule)),
    ": ",
    h("span.reason", text(found.reason)),
  );
}

const isMasked = ({ findings }) => findings.some((found) => found.action === "mask" && !found.observed);

/** The start of an event's text. If the policy masked it, the placeholders stand out. */
export function excerpt(step, length = Infinity) {
  const words = step.text.slice(0, length);
  if (!isMasked(step)) return text(words);
  return words.split(/(\[[a-z_]+\])/).map((part, index) => (index % 2 ? h("mark.masked", { title: "Masked by the policy" }, part) : text(part)));
}

/** For a step that follows a halt in observe mode. */
export function observedHalt({ haltedBy, wouldBe }) {
  return haltedBy && wouldBe && finding({ action: "block", observed: true, rule: haltedBy, reason: "it would have halted this conversation earlier" });
}

export function signoff({ by, approve, note, grant }) {
  const tone = approve ? "allow" : "block";
  const who = h("b", text(by));
  return h("div.finding", badge(tone, grant ? "granted" : approve ? "approved" : "denied"), " by ", who, note && [": ", text(note)]);
}

/** Who did what, such as "support calls stripe.refund". */
export function headline(step) {
  const agent = h("b", text(step.agent));
  const tool = step.tool ? h("code", text(step.tool)) : "a tool";
  if (step.kind === "tool_call") return [agent, " calls ", tool];
  if (step.kind === "tool_result") return [agent, step.failed ? " gets an error from " : " hears from ", tool];
  return [agent, " to ", step.to ? h("b", text(step.to)) : "everyone"];
}

/** `step` names one to scroll to: `at` its offset, or by its `event` id. */
export function conversationUrl({ conversation, tenant, replay }, step) {
  return place("conversation", { id: conversation, tenant, replay, ...step });
}

/** Two tenants may use one id, so a conversation is shown with its tenant. */
export const fullName = ({ tenant, conversation }) => (tenant ? `${tenant} / ${conversation}` : conversation);
export const tenantBadge = ({ tenant }) => tenant && badge("observed", ["tenant ", text(tenant)]);

/** A list of names and full values. Strings are quoted, to tell "800" from 800. */
export function fields(list) {
  const value = (field) => h("pre", { class: field.quoted && "quoted" }, text(field.text));
  return (
    list.length > 0 &&
    h("dl.fields", list.map((field) => h("div", h("dt", text(field.name)), h("dd", value(field)))))
  );
}

/** All that a request's event holds, with a legend for the marks in it. */
export function wholeEvent(request) {
  const { kind, args, said, others, hidden } = request;
  const sentWith = others.filter(({ name }) => name !== "id" && name !== "tenant");
  const node = h(
    "div",
    kind === "tool_call" && [h("h3", "Arguments"), fields(args) || h("p.muted", "None")],
    said.length > 0 && [h("h3", "Content"), fields(said)],
    sentWith.length > 0 && [h("h3", "Sent with it"), fields(sentWith)],
  );
  return [
    node,
    Object.entries(MARKS).map(([mark, meaning]) => node.querySelector(mark) && h("p.problem", meaning)),
    isMasked(request) && h("p.muted", "The policy has masked parts of this. It runs as shown, with the placeholders."),
    hidden > 0 && h("p.muted", `${counted(hidden, "sensitive value")} hidden, shown as [kind:code]. Equal codes mean equal values.`),
  ];
}

/** Opens a dialog with a form in it. */
export function modal(onsubmit, question, ...body) {
  const form = h("form", { onsubmit }, h("h2", { id: "question" }, question), body);
  const dialog = h("dialog.card", { "aria-labelledby": "question", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function empty(title, advice) {
  return h("div.empty", h("p", h("b", title)), advice && h("p", advice));
}

export function labelled(label, control) {
  return h("label", h("span", label), control);
}

export function choice(name, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", { name }, Object.entries(options).map(option));
}

export function search(name, value, placeholder) {
  const plain = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
  return h("input", { type: "search", name, value, placeholder, maxlength: 1024, ...plain });
}

export function textSearch(value) {
  return h("label.text", h("span", "Search"), search("text", value, "words, or name=value"));
}

/** Changes the address without adding a step to the browser's history. */
export const rewrite = (address) => history.replaceState(history.state, "", address);

/** A form whose values are kept in the address, so that a filtered view can be linked to. */
export function filters(view, changed, ...controls) {
  let timer;
  const form = h("form.filters", { role: "search", onsubmit: (e) => e.preventDefault() }, controls);
  const values = () => Object.fromEntries(new FormData(form));
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!form.isConnected) return;
      rewrite(place(view, values()));
      changed();
    }, 150);
  });
  return { form, values };
}

export const isWide = () => matchMedia("(min-width: 800px)").matches;

/** Whether someone is about to click in `node`, or is moving through it by keyboard. */
export function isInUse(node) {
  const pointed = matchMedia("(hover: hover)").matches && node.matches(":hover");
  const selection = getSelection();
  const selected = !selection.isCollapsed && node.contains(selection.anchorNode);
  const scrolled = node.getBoundingClientRect().top < 0;
  return pointed || selected || scrolled || node.matches(":active, :has(:focus-visible)");
}
