// The server's state: boxes and held sends, which it pushes, and the boxes' usage, which is polled.

import { call, connect } from "./api.js";
import { poll, signalSequence } from "./lifetime.js";

export const HISTORY_SECONDS = 90;
const SAMPLE_MILLISECONDS = 1500;
const events = new EventTarget();

export const store = {
  /** Null until the server has answered. */
  boxes: null,
  /** The sends that wait for approval, oldest first. It is replaced whenever any send changes. */
  held: [],
  isOnline: true,
  /** Counts connections, so that views connect again when the server is back. */
  epoch: 0,
  /** By box id: [{at, cpu, memory_bytes, …}], with `cpu` in cores. */
  samples: new Map(),
};

/** Calls `listener` now and at each change of `topic`: "boxes", which covers held sends, or "usage". */
export function watch(topic, signal, listener) {
  events.addEventListener(topic, listener, { signal });
  listener();
}

export function findBox(reference) {
  return store.boxes?.find((box) => box.name === reference || box.id === reference);
}

/** Adds a box that we have just created, which the server may not have pushed yet. */
export function expectBox(box) {
  setBoxes([...store.boxes.filter(({ id }) => id !== box.id), { ...box, control: { state: "agent" } }]);
}

function setBoxes(boxes) {
  store.boxes = boxes.sort((a, b) => (b.name === "default") - (a.name === "default") || a.created_at - b.created_at);
  events.dispatchEvent(new Event("boxes"));
}

export function followBoxes(signal) {
  const next = signalSequence(signal);
  Object.assign(store, { boxes: null, held: [], isOnline: true });
  (function open() {
    if (signal.aborted) return;
    const socket = connect("/v1/overview", {}, next());
    socket.onmessage = ({ data }) => {
      if (!store.isOnline) store.epoch += 1;
      store.isOnline = true;
      const { boxes, held = store.held } = JSON.parse(data);
      store.held = held;
      setBoxes(boxes);
    };
    socket.onclose = async () => {
      // A browser hides why a socket was refused. A request tells, and signs us out if the token is revoked.
      if (!signal.aborted) await call("GET", "/v1/boxes").catch(() => {});
      if (signal.aborted) return;
      store.isOnline = false;
      events.dispatchEvent(new Event("boxes"));
      setTimeout(open, 2000);
    };
  })();
}

export function followUsage(signal) {
  poll(SAMPLE_MILLISECONDS, signal, async () => {
    if (!store.isOnline) return;
    const { boxes } = await call("GET", "/v1/usage", { signal });
    store.samples = new Map(boxes.map((sample) => [sample.id, withSample(store.samples.get(sample.id) ?? [], sample)]));
    events.dispatchEvent(new Event("usage"));
  });
}

function withSample(samples, sample) {
  const last = samples.at(-1);
  const cpu = last ? Math.max(0, (sample.cpu_seconds - last.cpu_seconds) / (sample.at - last.at)) : 0;
  return [...samples.filter(({ at }) => sample.at - at <= HISTORY_SECONDS), { ...sample, cpu }];
}
