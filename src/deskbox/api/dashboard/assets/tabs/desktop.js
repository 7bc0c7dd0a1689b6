// A box's desktop, drawn by noVNC.

import { PERSON, boxPath, call, connect, apiError } from "../lib/api.js";
import { dialog, field, prompt } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, notice, spinner } from "../lib/dom.js";
import { signalSequence } from "../lib/lifetime.js";
import { loadVnc } from "../lib/vendor.js";
import { fullScreenButton, whenRunning } from "./service.js";

const SERVICE = {
  service: "vnc",
  symbol: "desktop",
  name: "the desktop",
  purpose: "It appears here as soon as you or the agent starts it.",
};
const RETURN_KEY = 0xff0d;

export function desktop(stage, box, signal) {
  whenRunning(stage, box, signal, SERVICE, () => showDesktop(stage, box, signal));
}

export function showDesktop(stage, box, signal, extras) {
  const next = signalSequence(signal);
  (async function show() {
    const attempt = next();
    try {
      const closeReason = await view(stage, box, attempt, extras);
      if (attempt.aborted) return;
      const reconnect = button("Connect again", show, { kind: "primary" });
      fill(stage, notice("desktop", "The desktop is disconnected", closeReason, reconnect));
    } catch (error) {
      if (!attempt.aborted) fill(stage, errorNotice(error, show));
    }
  })();
}

/** Shows the desktop. Resolves when the connection closes, to the reason. */
async function view(stage, box, signal, extras) {
  const [screen, status, starting] = [h(".screen.remote"), h("span.status"), spinner("Starting the desktop…")];
  fill(stage, starting);
  const RFB = await loadVnc();
  signal.throwIfAborted();
  const socket = connect(boxPath(box, "/desktop/vnc"), { person: PERSON }, signal);
  const closed = new Promise((resolve) => socket.addEventListener("close", resolve));
  const rfb = Object.assign(new RFB(screen, socket), { scaleViewport: true, background: "transparent" });

  // A pointer that only passes over the picture must not move the agent's.
  function engage(isEngaged) {
    rfb.viewOnly = !isEngaged;
    status.textContent = isEngaged
      ? "Your mouse and keys go to the desktop."
      : "Watching. Click the desktop to use it.";
  }
  screen.addEventListener("pointerdown", () => engage(true), { capture: true });
  screen.addEventListener("focusin", () => engage(true));
  screen.addEventListener("focusout", () => engage(false));
  function engaged(work) {
    engage(true);
    work();
    engage(false);
  }
  const type = (text) => engaged(() => [...text].forEach((character) => rfb.sendKey(keysymOf(character))));
  rfb.addEventListener("connect", () => {
    engage(false);
    const tools = [
      button("Type text", () => void prompt("Type on the desktop", "Text", "Type", type), {
        symbol: "keyboard",
        bare: true,
      }),
      button("Press Enter", () => engaged(() => rfb.sendKey(RETURN_KEY)), {
        symbol: "enter",
        bare: true,
        kind: "touch-only",
      }),
      button("Clipboard", () => editClipboard(box), { symbol: "copy", bare: true }),
    ];
    fill(stage, h(".bar", status, tools, fullScreenButton(screen), extras), screen);
  });

  const { code, reason } = await closed;
  if (code < 4000) return reason || "The connection was lost.";
  const [, name, text] = reason.match(/^(\w+): (.*)/s) ?? [null, "desktop_failed", reason];
  // A close frame holds only the start of what to install. A request to start it gets all of that.
  if (name === "missing_program") await call("POST", boxPath(box, "/desktop"), { signal });
  throw apiError(name, text);
}

/** Edits the desktop's clipboard through REST, since noVNC ignores the clipboard in view-only mode. */
async function editClipboard(box) {
  const path = boxPath(box, "/desktop/clipboard");
  const text = h("textarea", { value: (await call("GET", path)).text, rows: 6, spellcheck: false });
  const submit = () => call("PUT", path, { body: { text: text.value } });
  dialog("The desktop's clipboard", field("It is kept apart from yours", text), { action: "Set it", submit });
}

function keysymOf(character) {
  const point = character.codePointAt(0);
  return point < 0x100 ? point : 0x1000000 + point;
}
