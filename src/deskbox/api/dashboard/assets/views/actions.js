// A box's state, and the buttons that change it.

import { boxPath, call } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { button, h, notice } from "../lib/dom.js";
import { formatTime } from "../lib/format.js";

const ACTIONS = {
  start: ["Start", "play"],
  resume: ["Resume", "play"],
  pause: ["Pause", "pause"],
  stop: ["Stop", "stop"],
};
const ACTIONS_BY_STATE = { running: ["pause", "stop"], paused: ["resume", "stop"], stopped: ["start"] };

export function displayState(box) {
  if (box.control.state === "asked") return { kind: "asked", label: "needs you" };
  if (box.control.state === "person" && box.state === "running") return { kind: "held", label: "taken over" };
  return { kind: box.state, label: box.state };
}

export function badge(box) {
  const { kind, label } = displayState(box);
  return h(`span.badge.${kind}`, h(`i.dot.${kind}`), label);
}

export function summary(box) {
  const network = { none: "no network", allowlist: "allowlist" }[box.network];
  const end = box.expires_at && `until ${formatTime(box.expires_at)}`;
  const shared = box.shared && box.name !== "default" && "shared with agents";
  return [box.template && `${box.template} template`, `${box.image} image`, box.runtime, network, shared, end]
    .filter(Boolean)
    .join(" · ");
}

function stateButton(box, action, options) {
  const [label, symbol] = ACTIONS[action];
  return button(label, () => call("POST", boxPath(box, `/${action}`)), { symbol, ...options });
}

export function stateButtons(box) {
  const buttons = (ACTIONS_BY_STATE[box.state] ?? []).map((action) => stateButton(box, action, { bare: true }));
  if (!["default", "accounts"].includes(box.name)) buttons.push(shareButton(box));
  return [...buttons, button("Delete", () => void remove(box), { symbol: "trash", bare: true })];
}

function shareButton(box) {
  const submit = () => call("PATCH", boxPath(box), { body: { shared: !box.shared } });
  const warning = "Every agent token will be able to use and delete it, with its mounted folders and its secrets.";
  const confirm = () => void dialog(`Share ${box.name}?`, h("p", warning), { action: "Share", submit });
  return box.shared
    ? button("Stop sharing with agents", submit, { symbol: "key", bare: true })
    : button("Share with agents", confirm, { symbol: "link", bare: true });
}

function remove(box) {
  const afterwards = box.name === "default" ? " The default box comes back empty." : "";
  const warning = h(
    "p",
    `Its programs end and its files are deleted for good. Mounted folders and volumes are kept.${afterwards}`,
  );
  const discard = h("input", { type: "checkbox" });
  const choice = h("div");
  async function submit() {
    try {
      await call("DELETE", boxPath(box), { query: { discard: discard.checked } });
    } catch (error) {
      if (error.code !== "in_use" && error.code !== "mount_replaced") throw error;
      choice.replaceChildren(h("label.check", discard, "Also delete the changes that were not applied"));
      throw error;
    }
    if (location.hash.startsWith("#/boxes/")) location.hash = "#/";
  }
  return dialog(`Delete ${box.name}?`, [warning, choice], { action: "Delete", kind: "danger", submit });
}

/** The notice that replaces a view while its box is paused or stopped. */
export function notRunningNotice(box) {
  const wake = (action) => stateButton(box, action, { kind: "primary" });
  if (box.state === "paused")
    return notice("pause", "This box is paused", "Its programs are frozen where they were.", wake("resume"));
  const reason = box.stop_reason
    ? `It stopped as ${box.stop_reason}.`
    : box.start_on_use
      ? "It starts when an agent uses it."
      : "";
  return notice("box", "This box is stopped", `Its files are kept. ${reason}`, wake("start"));
}
