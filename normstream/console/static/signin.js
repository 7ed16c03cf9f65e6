// Sign-in form: a button that leads to the identity provider, or a field for a link.

import { h, put, text } from "./dom.js";
import { labelled, sentence } from "./parts.js";
import { beginSignIn, finishSignIn, get, session } from "./session.js";

/** `start` is called once the session has a token to try. */
export function signInForm(why, start) {
  const [problem, fields] = [h("div"), h("div")];
  const form = h("form.card.sign-in", h("h1", "Sign in"), problem, fields);
  const complain = (words) => put(problem, words && h("p.problem", { role: "alert" }, text(sentence(words))));
  const onSubmit = (act) =>
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      act().catch((error) => complain(error.message));
    });

  function offerLink() {
    const input = h("input", { type: "password", autocomplete: "off", required: true });
    onSubmit(async () => {
      session.token = input.value.split("#token=").pop().replace(/[^\w.-]/g, "") || "-";
      start();
    });
    put(
      fields,
      h("p", "Open one of the links that ", h("code", "normstream console"), " printed, or paste it here."),
      labelled("Link or token", input),
      h("button.primary", "Sign in"),
    );
  }

  function offerProvider({ provider, address }) {
    // The provider sends people back to one address, and the browser keeps storage for each apart.
    if (new URL(address).href !== location.origin + location.pathname) {
      return put(fields, h("p", "Sign in at ", h("a", { href: address + location.hash }, address), "."));
    }
    onSubmit(beginSignIn);
    put(fields, h("p", "Use your account at ", h("b", text(provider)), "."), h("button.primary", "Sign in"));
  }

  async function offer() {
    try {
      const found = await get("session/provider");
      complain(why);
      if (found.provider) offerProvider(found);
      else offerLink();
    } catch (error) {
      complain(error.message);
      setTimeout(() => form.isConnected && offer(), 2000);
    }
  }

  finishSignIn()
    .catch((error) => void (why = error.message))
    .then((isIn) => (isIn ? start() : offer()));
  return form;
}
