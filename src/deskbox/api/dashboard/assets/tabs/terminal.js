// A box's terminals. docs/reference/websockets.md has the socket's messages.

import { PERSON, boxPath, call, connect, sendMessage } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, memoizedRenderer, toast } from "../lib/dom.js";
import { onResize, poll, signalSequence } from "../lib/lifetime.js";
import { boxLink, route } from "../lib/router.js";
import { openTerminal } from "../lib/vendor.js";

// The server takes 1 MiB a message.
const MAX_INPUT_BYTES = 1 << 19;
const TOUCH_KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl+C": "\x03", "Ctrl+D": "\x04" };
const ARROWS = { "←": "D", "↓": "B", "↑": "A", "→": "C" };

export function terminal(stage, box, signal) {
  const next = signalSequence(signal);
  (async function show() {
    const attempt = next();
    try {
      await attach(stage, box, attempt, show);
    } catch (error) {
      if (!attempt.aborted) fill(stage, errorNotice(error, show));
    }
  })();
}

async function attach(stage, box, signal, reconnect) {
  const list = async () => (await call("GET", boxPath(box, "/activity"), { signal })).terminals;
  const open = await list();
  const requestedName = route().query.get("name") ?? (box.control.state !== "agent" && box.control.terminal);
  const name = requestedName || (open[0] ?? "main");
  const path = boxPath(box, `/terminals/${encodeURIComponent(name)}`);
  const [picker, status, endBanner] = [h("nav.chips", { "aria-label": "Terminals" }), h("span.status"), h("div")];
  const [container, keys, drawPicker] = [h(".glass"), h(".touch-keys"), memoizedRenderer(picker)];
  let names;

  function showTerminals(terminals) {
    names = [...new Set([...terminals, name])];
    const link = (each) =>
      h("a", { href: boxLink(box, "terminal", { name: each }), "aria-current": each === name ? "page" : null }, each);
    drawPicker(names, () => names.map(link));
  }
  function add() {
    let number = 2;
    while (names.includes(`shell-${number}`)) number += 1;
    location.hash = boxLink(box, "terminal", { name: `shell-${number}` });
  }
  async function close() {
    await call("DELETE", path);
    if (route().query.has("name")) location.hash = boxLink(box, "terminal");
  }
  const askToClose = () =>
    void dialog(`Close ${name}?`, h("p", "Everything that was started in it ends."), {
      action: "Close it",
      kind: "danger",
      submit: close,
    });
  const addButton = button("New terminal", add, { symbol: "plus", bare: true });
  const closeButton = button("Close this terminal", askToClose, { symbol: "close", bare: true });
  const bar = h(".bar", picker, addButton, status, closeButton);
  poll(3000, signal, () => list().then(showTerminals));
  showTerminals(open);
  fill(stage, bar, endBanner, h(".screen.console", container), keys);

  const { terminal, fit } = await openTerminal(container, signal);
  fit();
  const socket = connect(`${path}/attach`, { cols: terminal.cols, rows: terminal.rows, person: PERSON }, signal);
  const resize = () => sendMessage(socket, { type: "resize", cols: terminal.cols, rows: terminal.rows });
  const end = (text, next = button("Open it again", reconnect)) =>
    fill(endBanner, h(".banner.plain", h("p", text), next));
  function type(data) {
    for (let start = 0; start < data.length; start += MAX_INPUT_BYTES)
      sendMessage(socket, data.subarray(start, start + MAX_INPUT_BYTES));
  }
  // A person's own terminal sets the size while it is attached, and this one scrolls to show all of it.
  let [fixed, wasFixed] = [null, false];
  const fitOrFollow = () => (fixed ? terminal.resize(fixed.cols, fixed.rows) : fit());
  function showStatus(message) {
    status.textContent = describe(message);
    if (!fixed && !message.fixed_size) return;
    [fixed, wasFixed] = [message.fixed_size ? message : null, true];
    container.classList.toggle("fixed-size", message.fixed_size);
    fitOrFollow();
  }
  socket.onopen = resize;
  socket.onclose = () => endBanner.firstChild || end("The connection was lost.");
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return terminal.write(new Uint8Array(data));
    const message = JSON.parse(data);
    if (message.type === "status") showStatus(message);
    else if (message.type === "notice") toast(message.text);
    // A shell under this name would be what `deskbox run` returns to.
    else if (wasFixed && message.type === "ended") end(message.detail, button("Open a shell", add));
    else end(message.detail);
  };
  terminal.onData((text) => type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
  terminal.onResize(resize);
  terminal.attachCustomKeyEventHandler(copyOnShortcut);
  onResize(container, signal, fitOrFollow);
  fill(keys, touchKeys(terminal));
  // Someone who is moving about by shortcuts must not find them typed into a shell.
  if (box.control.state !== "agent" || !document.querySelector(":focus-visible")) terminal.focus();
}

function describe({ cols, rows, viewers, shared, agent_input: typed }) {
  const watching = viewers.length > 1 && `${viewers.length} watching`;
  return [!shared && "Hidden from agents", typed && `Agent typed: ${typed}`, watching, `${cols}×${rows}`]
    .filter(Boolean)
    .join(" · ");
}

function copyOnShortcut(event) {
  if (!(event.ctrlKey && event.shiftKey && event.code === "KeyC")) return true;
  event.preventDefault();
  document.execCommand("copy"); // which, unlike the clipboard's own API, works without HTTPS
  return false;
}

function touchKeys(terminal) {
  // Without the focus, a phone would put its keyboard away.
  const key = (label, text) =>
    h(
      "button.button",
      { onmousedown: (event) => event.preventDefault(), onclick: () => terminal.input(text()) },
      label,
    );
  return [
    Object.entries(TOUCH_KEYS).map(([label, text]) => key(label, () => text)),
    Object.entries(ARROWS).map(([label, end]) =>
      key(label, () => `\x1b${terminal.modes.applicationCursorKeysMode ? "O" : "["}${end}`),
    ),
  ];
}
