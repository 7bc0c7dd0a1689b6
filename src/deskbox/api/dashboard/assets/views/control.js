// Taking a box's keyboard from its agent, and giving it back.

import { PERSON, boxPath, call } from "../lib/api.js";
import { prompt } from "../lib/dialogs.js";
import { button, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

export function takeControl(box) {
  return call("POST", boxPath(box, "/control/take"), { body: { person: PERSON } });
}

export function releaseControl(box, title = "Give control back", action = "Give back") {
  const release = (note) =>
    call("POST", boxPath(box, "/control/release"), { body: { person: PERSON, note: note || null } });
  return prompt(title, "A note for the agent (optional)", action, release, { maxLength: 1000 });
}

export function controlButton(box) {
  if (box.control.state === "person")
    return button("Give control back", () => void releaseControl(box), { kind: "primary" });
  return box.control.state === "agent" && button("Take control", () => takeControl(box), { symbol: "person" });
}

export function controlBanner(box) {
  const { state, person, message } = box.control;
  if (state !== "person") return null;
  const holder = h("strong", person === PERSON ? "You have control" : [h("bdi", person), " has control"]);
  const detail = message
    ? ["The agent asked: ", h("bdi", message)]
    : "The agent cannot type or click until it is given back.";
  return h(".banner.held", icon("person"), h("p", holder, h("span", detail)), controlButton(box));
}
