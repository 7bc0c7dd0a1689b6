// A box's CPU and memory over the last minute and a half.

import { h } from "../lib/dom.js";
import { formatBytes } from "../lib/format.js";
import { svg } from "../lib/icons.js";
import { HISTORY_SECONDS, store, watch } from "../lib/store.js";

const [WIDTH, HEIGHT] = [100, 30];
// Each scale has a floor, or an idle box's noise would look like work.
const MEASURES = [
  {
    kind: "cpu",
    label: "CPU",
    of: (sample) => sample.cpu,
    floor: 0.5,
    format: (cores) => `${Math.round(cores * 100)}%`,
  },
  { kind: "memory", label: "Memory", of: (sample) => sample.memory_bytes, floor: 64 << 20, format: formatBytes },
];

export function graphs(boxId, signal) {
  const plots = MEASURES.map((measure) => graph(measure, boxId, signal));
  return h(".graphs", plots);
}

function graph({ kind, label, of, floor, format }, boxId, signal) {
  const [area, line, value] = [svg("path", { class: "area" }), svg("path", { class: "line" }), h("b")];
  watch("usage", signal, () => {
    const samples = store.samples.get(boxId) ?? [];
    const [first, last] = [samples[0], samples.at(-1)];
    const top = Math.max(floor, ...samples.map(of)) * 1.15;
    // A short history is stretched, so that there is something to see from the start.
    const span = last && Math.min(HISTORY_SECONDS, Math.max(10, last.at - first.at));
    const x = (sample) => WIDTH * (1 - (last.at - sample.at) / span);
    const points = samples.map((sample) => `${x(sample)},${(HEIGHT - 1) * (1 - of(sample) / top)}`).join("L");
    line.setAttribute("d", last ? `M${points}` : "");
    area.setAttribute("d", last ? `M${points}V${HEIGHT}H${x(first)}z` : "");
    value.textContent = last ? format(of(last)) : "–";
  });
  const attributes = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true };
  const plot = svg("svg", attributes, area, line);
  return h(`figure.graph.${kind}`, h("figcaption", label, value), plot);
}
