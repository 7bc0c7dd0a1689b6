// Modal dialogs.

import { button, h, showError } from "./dom.js";

/** Shows a dialog. Resolves to true once `submit` succeeds, or false if it is dismissed. A failure keeps it open. */
export function dialog(title, content, { action, kind = "primary", submit = () => {} } = {}) {
  const errorText = h("p.complaint", { role: "alert" });
  const confirm = action && h(`button.button.${kind}`, action);
  const dismiss = button(action ? "Cancel" : "Close", () => element.close());
  const form = h("form", { onsubmit }, h("h2", title), content, errorText, h(".row.end", dismiss, confirm));
  const element = h("dialog", { "aria-label": title }, form);
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    errorText.textContent = "";
    try {
      await submit();
      element.close("done");
    } catch (error) {
      errorText.textContent = error.message;
      if (!element.open) showError(error);
    } finally {
      confirm.ariaBusy = null;
    }
  }
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      element.remove();
      resolve(element.returnValue === "done");
    };
  });
}

export function field(label, control, hint) {
  return h(".field", h("label", h("span", label), control), hint && h("small", hint));
}

export function textInput(properties) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties });
}

/** Asks for one line of text. */
export function prompt(title, label, action, submit, properties = { required: true }) {
  const input = textInput(properties);
  return dialog(title, field(label, input), { action, submit: () => submit(input.value) });
}
