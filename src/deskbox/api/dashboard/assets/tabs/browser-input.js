// Turns a person's mouse, fingers and keys into the browser view's messages.

const BUTTONS = ["left", "middle", "right"];
// Those that a phone's keyboard or an input method sends before it knows the text.
const COMPOSITION_KEYS = ["Dead", "Process", "Unidentified", "AltGraph"];
const MAX_TAP_PIXELS = 8;
const LINE_PIXELS = 20;

/** `keyboard` is a hidden text area, which receives composed and pasted text, since a canvas cannot. */
export function forwardInput(canvas, keyboard, size, send) {
  function toPagePoint({ clientX, clientY }) {
    const [{ left, top, width, height }, page] = [canvas.getBoundingClientRect(), size()];
    const within = (fraction, length) => Math.round(Math.min(Math.max(fraction, 0), 1) * (length - 1));
    return { x: within((clientX - left) / width, page.width), y: within((clientY - top) / height, page.height) };
  }
  forwardMouse(canvas, keyboard, toPagePoint, send);
  forwardTouch(canvas, toPagePoint, send);
  forwardKeys(keyboard, send);
}

function forwardMouse(canvas, keyboard, toPagePoint, send) {
  const mouse = (action, event) =>
    send({
      type: "mouse",
      action,
      ...toPagePoint(event),
      button: BUTTONS[event.button] ?? "left",
      clicks: Math.min(3, event.detail || 1),
    });
  let move;
  function flush() {
    if (move) mouse("move", move);
    move = null;
  }
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onmousedown = (event) => {
    event.preventDefault();
    keyboard.focus({ preventScroll: true });
    flush();
    mouse("down", event);
    addEventListener("mouseup", (up) => (flush(), mouse("up", up)), { once: true }); // even outside the picture
  };
  canvas.onmousemove = (event) => {
    // A pointer that only passes over the picture must not disturb the agent.
    if (document.activeElement !== keyboard) return;
    if (!move) requestAnimationFrame(flush);
    move = event;
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? LINE_PIXELS : 1;
    const [dx, dy] = [Math.round(event.deltaX * unit), Math.round(event.deltaY * unit)];
    send({ type: "wheel", ...toPagePoint(event), dx, dy });
  };
}

/** A drag scrolls and a tap clicks. */
function forwardTouch(canvas, toPagePoint, send) {
  let first, last;
  canvas.addEventListener("touchstart", ({ touches }) => ([first, last] = [touches[0], null]), { passive: true });
  canvas.addEventListener(
    "touchmove",
    ({ touches: [touch, second] }) => {
      if (
        second ||
        (!last && Math.hypot(touch.clientX - first.clientX, touch.clientY - first.clientY) < MAX_TAP_PIXELS)
      )
        return;
      const [from, to] = [toPagePoint(last ?? first), toPagePoint(touch)];
      send({ type: "wheel", ...toPagePoint(first), dx: from.x - to.x, dy: from.y - to.y });
      last = touch;
    },
    { passive: true },
  );
  canvas.addEventListener("touchend", (event) => {
    event.preventDefault(); // or mouse events would follow, and raise the keyboard at every tap
    if (event.touches.length) last = first; // a pinch
    if (!last)
      for (const action of ["down", "up"])
        send({ type: "mouse", action, ...toPagePoint(first), button: "left", clicks: 1 });
  });
}

function forwardKeys(keyboard, send) {
  // By position, as the key that went down as "A" comes up as "a" if Shift is let go first.
  const held = new Map();
  function release(code) {
    if (held.has(code)) send({ type: "key", action: "up", key: held.get(code) });
    held.delete(code);
  }
  const releaseAll = () => [...held.keys()].forEach(release);
  function flush() {
    if (keyboard.value) send({ type: "text", text: keyboard.value });
    keyboard.value = "";
  }
  keyboard.onkeydown = (event) => {
    const pastes = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "v";
    const isText = /^[^ -~]$/u.test(event.key) || (event.key.length === 1 && event.getModifierState("AltGraph"));
    if (pastes || isText || event.isComposing || COMPOSITION_KEYS.includes(event.key)) return;
    event.preventDefault();
    const key = event.key === "Meta" ? "Control" : event.key; // a Mac's shortcuts, in a Linux browser
    held.set(event.code, key);
    send({ type: "key", action: "down", key });
  };
  // macOS reports no key release while Command is down.
  keyboard.onkeyup = (event) => (event.key === "Meta" ? releaseAll() : release(event.code));
  keyboard.onblur = releaseAll;
  keyboard.oninput = (event) => event.isComposing || flush();
  keyboard.addEventListener("compositionend", flush);
}
