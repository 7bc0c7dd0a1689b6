// The browser that a box's agent uses: its tabs, its address, and pictures of its page.

import { boxPath, connect, apiError, sendMessage } from "../lib/api.js";
import { textInput } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, notice, memoizedRenderer, showError, toast, spinner } from "../lib/dom.js";
import { sanitizeName } from "../lib/format.js";
import { signalSequence } from "../lib/lifetime.js";
import { findBox } from "../lib/store.js";
import { takeControl } from "../views/control.js";
import { forwardInput } from "./browser-input.js";
import { whenRunning } from "./service.js";

const SERVICE = {
  service: "browser",
  symbol: "browser",
  name: "the browser",
  purpose: "It is the one that the agent uses, so sites that you sign in to here stay signed in for it.",
};

export function browser(stage, box, signal) {
  const next = signalSequence(signal);
  const show = () => view(stage, box, next(), show);
  whenRunning(stage, box, signal, SERVICE, show);
}

function view(stage, box, signal, reconnect) {
  const socket = connect(boxPath(box, "/browser/view"), {}, signal);
  function send(message) {
    // As in a terminal, whoever answers the agent's call has control from their first key or click.
    if (message.action === "down" && findBox(box.id)?.control.state === "asked") takeControl(box).catch(showError);
    sendMessage(socket, message);
  }
  const [strip, dialogArea] = [h("nav.chips", { "aria-label": "The browser's tabs" }), h("div")];
  const [drawStrip, drawDialog] = [memoizedRenderer(strip), memoizedRenderer(dialogArea)];
  const address = textInput({
    "aria-label": "Address",
    placeholder: "Enter an address",
    inputMode: "url",
    onfocus: () => address.select(),
  });
  const canvas = h("canvas");
  const keyboard = h("textarea.unseen", { "aria-label": "Type in the page", autocapitalize: "off" });
  const paint = painter(canvas);
  let state, lastError;

  function onsubmit(event) {
    event.preventDefault();
    send({ type: "navigate", url: withScheme(address.value.trim()) });
    keyboard.focus();
  }
  const history = (label, action) =>
    button(label, () => send({ type: "history", action }), { symbol: action, bare: true });
  const parts = [
    h(
      ".bar",
      strip,
      button("New tab", () => send({ type: "tab", action: "new" }), { symbol: "plus", bare: true }),
    ),
    h(
      "form.bar",
      { onsubmit },
      history("Back", "back"),
      history("Forward", "forward"),
      history("Reload", "reload"),
      address,
      button("Show the keyboard", () => keyboard.focus(), { symbol: "keyboard", bare: true, kind: "touch-only" }),
    ),
    dialogArea,
    h(".screen.remote", canvas, keyboard),
  ];

  function update(fresh) {
    if (!state) fill(stage, parts);
    [state, lastError] = [{ tabs: [], ...fresh }, null];
    drawStrip(state.tabs, () => state.tabs.map((tab) => tabChip(tab, send)));
    drawDialog([state.dialog], () => state.dialog && pageDialog(state.dialog, send));
    const url = state.tabs.find((tab) => tab.current)?.url ?? "";
    if (document.activeElement !== address) address.value = url === "about:blank" ? "" : url;
  }
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return paint(data);
    const message = JSON.parse(data);
    if (message.type === "state") return update(message);
    lastError = apiError(message.code, message.detail);
    if (state) toast(message.detail, "error");
  };
  socket.onclose = () => {
    if (signal.aborted) return;
    const ended = () =>
      notice(
        "browser",
        "The browser is disconnected",
        lastError?.message,
        button("Connect again", reconnect, { kind: "primary" }),
      );
    fill(stage, lastError && !state ? errorNotice(lastError, reconnect) : ended());
  };
  forwardInput(canvas, keyboard, () => state, send);
  fill(stage, spinner("Starting the browser…"));
}

function withScheme(typed) {
  if (/^([a-z][\w+.-]*:\/\/|about:|data:)/i.test(typed)) return typed;
  return `${/^(localhost|[\d.]+|\[.*\])(:|\/|$)/.test(typed) ? "http" : "https"}://${typed}`;
}

/** Frames that come while one is being decoded are dropped, all but the last. */
function painter(canvas) {
  let latest, isBusy;
  return async (frame) => {
    latest = frame;
    while (latest && !isBusy) {
      const blob = new Blob([latest], { type: "image/jpeg" });
      [latest, isBusy] = [null, true];
      const bitmap = await createImageBitmap(blob).catch(() => null);
      if (bitmap) {
        Object.assign(canvas, { width: bitmap.width, height: bitmap.height }).getContext("2d").drawImage(bitmap, 0, 0);
        bitmap.close();
      }
      isBusy = false;
    }
  };
}

function tabChip({ id, title, url, current }, send) {
  const label = url === "about:blank" ? "New tab" : sanitizeName(title || url);
  return h(
    "span",
    { "aria-current": current ? "page" : null },
    h("button.name", { title: url, onclick: () => send({ type: "tab", action: "select", id }) }, label),
    button(`Close ${label}`, () => send({ type: "tab", action: "close", id }), { symbol: "close", bare: true }),
  );
}

function pageDialog({ type, message }, send) {
  const input = type === "prompt" && textInput({ "aria-label": "Your answer" });
  const answer = (accept) => () => send({ type: "dialog", accept, ...(input && accept && { text: input.value }) });
  return h(
    ".banner.plain",
    { role: "alert" },
    h("p", h("strong", "The page says"), h("bdi", message || "Leave this page?")),
    input,
    h(".row", type !== "alert" && button("Cancel", answer(false)), button("OK", answer(true), { kind: "primary" })),
  );
}
