// Sign-in form.

import { h, text } from "./dom.js";
import { labelled, sentence } from "./parts.js";
import { session } from "./session.js";

/** `start` is called once the session has a token to try. */
export function signInForm(why, start) {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    session.token = input.value.split("#token=").pop().replace(/[^\w.-]/g, "") || "-";
    start();
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    why && h("p.problem", { role: "alert" }, text(sentence(why))),
    h("p", "Open one of the links that ", h("code", "normstream console"), " printed, or paste it here."),
    labelled("Link or token", input),
    h("button.primary", "Sign in"),
  );
}
