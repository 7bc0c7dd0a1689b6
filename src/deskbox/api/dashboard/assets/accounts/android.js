// An Android device's screen, as one screenshot after another, with touch and keys.

import { call, request } from "../lib/api.js";
import { prompt, textInput } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, notice, memoizedRenderer, showError, spinner } from "../lib/dom.js";
import { sanitizeName } from "../lib/format.js";
import { poll } from "../lib/lifetime.js";

const ANDROID = "/v1/android";
const KEYS = {
  Enter: "ENTER",
  Backspace: "DEL",
  Delete: "FORWARD_DEL",
  Escape: "BACK",
  ArrowUp: "DPAD_UP",
  ArrowDown: "DPAD_DOWN",
  ArrowLeft: "DPAD_LEFT",
  ArrowRight: "DPAD_RIGHT",
};
const MAX_TAP_PIXELS = 8;
const LONG_PRESS_MILLISECONDS = 500;
const RETRY_MILLISECONDS = 3000;

export function android(stage, signal) {
  const [area, chooser, act] = [h(".device", spinner("Looking for a device…")), h(".chooser"), inputQueue(signal)];
  const [draw, drawChooser] = [memoizedRenderer(area), memoizedRenderer(chooser)];
  const canvas = h("canvas.screen", { tabIndex: 0, "aria-label": "The device's screen" });
  const controls = keysAndTyping(act);
  let [isLive, retryAt] = [false, 0];

  async function choose(body) {
    showDevices(await call("POST", `${ANDROID}/connect`, { body }));
    retryAt = 0;
  }
  function showDevices({ devices }) {
    drawChooser(devices, () => devices.length > 0 && deviceList(devices, choose));
  }
  async function refresh() {
    if (performance.now() < retryAt) return;
    try {
      if (!isLive) showDevices(await call("GET", `${ANDROID}/devices`, { signal }));
      const bitmap = await createImageBitmap(await (await request("GET", `${ANDROID}/screenshot`, { signal })).blob());
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height }).getContext("2d").drawImage(bitmap, 0, 0);
      bitmap.close();
      draw("live", () => canvas);
      isLive = true;
    } catch (error) {
      // An old picture would invite taps on what is no longer there.
      const isAbsent = error.code === "account_unavailable";
      draw(error.message, () => (isAbsent ? notice("phone", "No device to show", error.message) : errorNotice(error)));
      [isLive, retryAt] = [false, performance.now() + RETRY_MILLISECONDS];
    }
    controls.hidden = !isLive;
  }
  function connect() {
    const input = { required: true, placeholder: "HOST:5555" };
    prompt("Connect a device", "Its address", "Connect", (address) => choose({ address }), input);
  }

  listenForTouch(canvas, act);
  listenForKeys(canvas, act);
  fill(stage, h(".bar", chooser, button("Connect a device", connect, { symbol: "plus" })), area, controls);
  poll(400, signal, refresh);
}

/** Sends input one request at a time, so that keys stay in order. A failure drops the rest of the queue. */
function inputQueue(signal) {
  const queue = [];
  async function work() {
    try {
      for (; queue.length; queue.shift())
        await call("POST", `${ANDROID}/${queue[0].verb}`, { body: queue[0].body, signal });
    } catch (error) {
      queue.length = 0;
      showError(error);
    }
  }
  return (verb, body) => {
    if (verb === "type" && queue.length > 1 && queue.at(-1).verb === "type") queue.at(-1).body.text += body.text;
    else if (queue.push({ verb, body }) === 1) work();
  };
}

function deviceList(devices, choose) {
  const option = ({ serial, model, state, current }) =>
    h(
      "option",
      { value: serial, selected: current },
      sanitizeName([model, serial, state !== "device" && state].filter(Boolean).join(" · ")),
    );
  return h(
    "select",
    { "aria-label": "Device", onchange: ({ target }) => choose({ serial: target.value }).catch(showError) },
    !devices.some(({ current }) => current) && h("option", { disabled: true, selected: true }, "Choose a device"),
    devices.map(option),
  );
}

function keysAndTyping(act) {
  const text = textInput({ placeholder: "Text to type", "aria-label": "Text to type", required: true });
  const key = (label, name, symbol) => button(label, () => act("key", { key: name }), { symbol, bare: true });
  function onsubmit(event) {
    event.preventDefault();
    act("type", { text: text.value });
    text.value = "";
  }
  return h(
    "form.bar.keys",
    { onsubmit, hidden: true },
    [key("Back", "BACK", "back"), key("Home", "HOME", "home"), key("Recent apps", "APP_SWITCH", "stop")],
    key("Power", "POWER", "power"),
    text,
    h("button.button", "Type"),
    key("Enter", "ENTER", "enter"),
  );
}

function listenForTouch(canvas, act) {
  let start;
  function point({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const scaled = (fraction, size) => Math.max(0, Math.min(size - 1, Math.floor(fraction * size)));
    return [scaled((clientX - left) / width, canvas.width), scaled((clientY - top) / height, canvas.height)];
  }
  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    canvas.setPointerCapture(event.pointerId);
    start = event;
  };
  canvas.onpointercancel = () => (start = null);
  canvas.onpointerup = (event) => {
    if (event.pointerId !== start?.pointerId) return;
    const [[x, y], [to_x, to_y]] = [point(start), point(event)];
    const milliseconds = Math.min(10000, Math.max(50, Math.round(event.timeStamp - start.timeStamp)));
    const stayed = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < MAX_TAP_PIXELS;
    if (stayed && milliseconds < LONG_PRESS_MILLISECONDS) act("tap", { x, y });
    else act("swipe", { x, y, to_x, to_y, milliseconds });
    start = null;
  };
}

function listenForKeys(canvas, act) {
  canvas.onkeydown = (event) => {
    if ((event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph")) return;
    if (KEYS[event.key]) act("key", { key: KEYS[event.key] });
    else if (event.key.length === 1) act("type", { text: event.key });
    else return;
    event.preventDefault();
  };
}
