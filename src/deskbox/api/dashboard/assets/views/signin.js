// The sign-in page. The fragment stays as it is, so signing in leads to wherever the person was going.

import { BASE } from "../lib/api.js";
import { field, textInput } from "../lib/dialogs.js";
import { copyable, fill, h, withCode } from "../lib/dom.js";
import { route } from "../lib/router.js";
import { signIn } from "../lib/session.js";

export function logo() {
  return h("img.logo", { src: `${BASE}/assets/icon.svg`, alt: "" });
}

export function signInView(root, _signal, errorMessage) {
  const input = textInput({ type: "password", required: true });
  const errorText = h("p.complaint", { role: "alert" }, withCode(errorMessage));
  const purpose = {
    consent: "An app is asking for access. Sign in to answer it.",
    boxes: "Sign in to go on to this box.",
  };
  function onsubmit(event) {
    event.preventDefault();
    signIn(input.value.trim()).catch((error) => fill(errorText, withCode(error.message)));
  }
  document.title = "Sign in · Deskbox";
  const form = h(
    "form.sheet",
    { onsubmit },
    logo(),
    h("h1", "Sign in to Deskbox"),
    h("p", purpose[route().section] ?? "Watch your agents' computers, and step in when they need you."),
    errorText,
    h(
      ".field",
      h("span", "Run this where the server runs"),
      copyable("deskbox open"),
      h("small", "It opens a link that works once. This tab then signs in too."),
    ),
    field("Or paste that link, or the owner's token", input, "The token is in owner.token, in DESKBOX_HOME."),
    h("button.button.primary", "Sign in"),
  );
  fill(root, h("main.alone", form));
}
