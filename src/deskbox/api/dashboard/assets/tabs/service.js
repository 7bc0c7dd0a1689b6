// What the desktop, the browser and VS Code share: they are heavy, so looking at their tab does not start them.

import { boxPath, call } from "../lib/api.js";
import { button, fill, notice } from "../lib/dom.js";
import { poll, signalSequence } from "../lib/lifetime.js";

/** Calls `show` once the service runs, whether the person or the agent starts it. */
export function whenRunning(stage, box, signal, { service, symbol, name, purpose }, show) {
  const next = signalSequence(signal);
  const watching = next();
  let isOffered = false;
  function begin() {
    next();
    show();
  }
  poll(2000, watching, async () => {
    const { services } = await call("GET", boxPath(box, "/activity"), { signal: watching }).catch(() => ({}));
    if (watching.aborted) return;
    if (services?.includes(service)) return begin();
    if (isOffered) return;
    isOffered = true;
    const title = `${name[0].toUpperCase()}${name.slice(1)} is not running`;
    fill(stage, notice(symbol, title, purpose, button(`Start ${name}`, begin, { kind: "primary" })));
  });
}

export function fullScreenButton(element) {
  return (
    document.fullscreenEnabled &&
    button("Full screen", () => element.requestFullscreen(), { symbol: "expand", bare: true })
  );
}
