// The server's secrets. A value goes in, and never comes back.

import { call } from "../lib/api.js";
import { dialog, field, textInput } from "../lib/dialogs.js";
import { button, fill, h } from "../lib/dom.js";
import { sanitizeName, splitList } from "../lib/format.js";

const EVERY_BOX = "*";
const pathOf = (name) => `/v1/secrets/${encodeURIComponent(name)}`;

export function secrets(box, signal) {
  const list = h("div");

  function entry({ name, hosts, env, boxes }) {
    const remove = () =>
      void dialog(`Remove ${name}?`, h("p", "Every box that uses it loses it."), {
        action: "Remove",
        kind: "danger",
        submit: () => call("DELETE", pathOf(name)).then(load),
      });
    const where = boxes.map((each) => (each === EVERY_BOX ? "every box that you make" : each)).join(", ") || "no box";
    const details = [`for ${hosts.join(", ")}`, env.length && `as ${env.join(", ")}`, `in ${where}`];
    const summary = h("small", sanitizeName(details.filter(Boolean).join(" · ")));
    const about = h("div", h("code", sanitizeName(name)), summary);
    return h("li", about, button(`Remove ${name}`, remove, { symbol: "trash", bare: true }));
  }
  async function load() {
    try {
      const found = (await call("GET", "/v1/secrets", { signal })).secrets;
      fill(list, h("ul.entries", found.map(entry)));
    } catch (error) {
      fill(list, h("p.complaint", error.message));
    }
  }
  load();
  return h(
    "section",
    h(
      "header",
      h("h2", "Secrets"),
      button("Add a secret", () => void add(box, load), { symbol: "key" }),
    ),
    h("p", "A box sees a placeholder. The real value goes only into HTTPS requests to the secret's hosts."),
    list,
  );
}

function add(box, onAdded) {
  const name = textInput({ required: true, placeholder: "github" });
  const value = textInput({ required: true, type: "password", autocomplete: "new-password" });
  const hosts = textInput({ required: true, placeholder: "github.com api.github.com" });
  const env = textInput({ placeholder: "GH_TOKEN" });
  const everywhere = h("input", { type: "checkbox" });
  async function submit() {
    const body = {
      value: value.value,
      hosts: splitList(hosts.value),
      ...(env.value.trim() && { env: splitList(env.value) }),
      boxes: [everywhere.checked ? EVERY_BOX : box.id],
    };
    await call("PUT", pathOf(name.value.trim()), { body });
    await onAdded();
  }
  const fields = [
    field("Name", name, "One of the same name is replaced."),
    field("Value", value),
    field("Hosts", hosts),
    field("Variables", env, "They hold the placeholder. Default: the name in capitals."),
    h("label.check", everywhere, `For every box that you make, not only ${box.name}`),
  ];
  return dialog("Add a secret", fields, { action: "Add", submit });
}
