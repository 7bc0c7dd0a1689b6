// Plays an asciicast v2 recording.

import { request } from "../lib/api.js";
import { button, fill, h } from "../lib/dom.js";
import { formatDuration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { openTerminal } from "../lib/vendor.js";

const MAX_PAUSE_SECONDS = 2;
const LEAD_SECONDS = 3;
const TICK_MILLISECONDS = 40;

function parse(text) {
  const [first, ...lines] = text.split("\n").filter(Boolean);
  let [recorded, at] = [0, 0];
  const events = lines.flatMap((line) => {
    try {
      const [time, kind, data] = JSON.parse(line);
      at += Math.min(MAX_PAUSE_SECONDS, time - recorded);
      recorded = time;
      return [{ at, time, kind, data }];
    } catch {
      return []; // a line that a crash cut short
    }
  });
  return { header: first ? JSON.parse(first) : { width: 80, height: 24 }, events, length: at };
}

/** Plays a recording, from just before the Unix time `from`. */
export async function player(stage, id, listLink, signal, from = 0) {
  const { header, events, length } = parse(
    await (await request("GET", `/v1/recordings/${encodeURIComponent(id)}`, { signal })).text(),
  );
  const [container, toggle, clock] = [h("div"), h("span"), h("span.clock")];
  const slider = h("input", { type: "range", max: length, step: "any", value: 0, "aria-label": "Position" });
  const speedOptions = [1, 2, 4, 8].map((value) => h("option", { value }, `${value}×`));
  const speed = h("select", { "aria-label": "Speed" }, speedOptions);
  const back = h("a.button.bare", { href: listLink, "aria-label": "Back to the list" }, icon("back"));
  fill(stage, h(".bar", back, toggle, slider, clock, speed), h(".console.playback", container));
  const { terminal } = await openTerminal(container, signal, {
    cols: header.width,
    rows: header.height,
    disableStdin: true,
  });
  const write = (data) => new Promise((done) => terminal.write(data, done));
  const earlier = events.findLast(({ time }) => header.timestamp + time < from - LEAD_SECONDS);
  let [position, played, isPlaying, isDrawing] = [earlier?.at ?? 0, 0, false, false];

  /** Brings the screen to `position`. A terminal cannot go back, so for that it starts again. */
  async function draw() {
    slider.value = position;
    clock.textContent = `${formatDuration(position)} / ${formatDuration(length)}`;
    if (isDrawing) return;
    isDrawing = true;
    if (events[played - 1]?.at > position) {
      played = 0;
      terminal.reset();
      terminal.resize(header.width, header.height);
    }
    let output = "";
    for (; events[played]?.at <= position && !signal.aborted; played += 1) {
      const { kind, data } = events[played];
      if (kind === "o") output += data;
      if (kind !== "r") continue;
      await write(output);
      output = "";
      terminal.resize(...data.split("x").map(Number));
    }
    if (output) await write(output);
    isDrawing = false;
  }
  function setPlaying(shouldPlay) {
    const hadFocus = toggle.contains(document.activeElement);
    isPlaying = shouldPlay;
    if (shouldPlay && position >= length) position = 0;
    const [action, symbol] = shouldPlay ? ["Pause playback", "pause"] : ["Play", "play"];
    const control = button(action, () => setPlaying(!shouldPlay), { symbol, bare: true });
    fill(toggle, control);
    if (hadFocus) toggle.firstChild.focus();
  }
  const timer = setInterval(() => {
    if (isPlaying) position = Math.min(length, position + (TICK_MILLISECONDS / 1000) * speed.value);
    if (isPlaying || events[played]?.at <= position || events[played - 1]?.at > position) draw();
    if (isPlaying && position >= length) setPlaying(false);
  }, TICK_MILLISECONDS);
  signal.addEventListener("abort", () => clearInterval(timer));
  slider.oninput = () => {
    position = slider.valueAsNumber;
    draw();
  };
  setPlaying(true);
}
