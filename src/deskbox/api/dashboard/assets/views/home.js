// All boxes at a glance.

import { button, copyable, fill, h, memoizedRenderer } from "../lib/dom.js";
import { formatBytes } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { signalSequence } from "../lib/lifetime.js";
import { boxLink } from "../lib/router.js";
import { findBox, store, watch } from "../lib/store.js";
import { badge, displayState, stateButtons, summary } from "./actions.js";
import { TABS } from "./box.js";
import { createBox } from "./create.js";
import { graphs } from "./graphs.js";

export function home(main, signal) {
  const [totals, cards, guide] = [h("p"), h(".cards"), gettingStarted()];
  const [next, drawCards] = [signalSequence(signal), memoizedRenderer(cards)];
  const add = button("New box", () => void createBox(), { symbol: "plus", kind: "primary" });
  fill(main, h("header.top", h(".about", h("h1", "Overview"), totals), add), h(".scroller.padded", cards, guide));

  function count() {
    const running = store.boxes.filter((box) => box.state === "running").length;
    const memory = [...store.samples.values()].reduce((sum, samples) => sum + samples.at(-1).memory_bytes, 0);
    totals.textContent = `${running} of ${store.boxes.length} running${memory ? ` · ${formatBytes(memory)} of memory` : ""}`;
  }
  watch("usage", signal, count);
  watch("boxes", signal, () => {
    count();
    guide.hidden = store.boxes.length > 1;
    drawCards(
      store.boxes.map((box) => box.id),
      () => {
        const cardSignal = next();
        return store.boxes.map((box) => card(box.id, cardSignal));
      },
    );
  });
}

function card(id, signal) {
  const [head, foot] = [h("header"), h("footer")];
  const element = h("article.card", head, graphs(id, signal), foot);
  const [drawHead, drawFoot] = [memoizedRenderer(head), memoizedRenderer(foot)];
  watch("boxes", signal, () => {
    const box = findBox(id);
    if (!box) return;
    element.dataset.condition = displayState(box).kind;
    drawHead(box, () => [h("h2", h("a", { href: boxLink(box) }, box.name)), badge(box), h("p", summary(box))]);
    drawFoot([box.state, box.shared], () => [
      h(
        ".row",
        TABS.slice(0, 5).map((tab) => shortcut(box, tab)),
      ),
      h(".row", stateButtons(box)),
    ]);
  });
  return element;
}

function shortcut(box, { name, label }) {
  const attributes = { href: boxLink(box, name), title: label, "aria-label": `${label} of ${box.name}` };
  return h("a.button.bare", attributes, icon(name));
}

function gettingStarted() {
  const step = (title, text, command) => h("li", h("h3", title), h("p", text), command && copyable(command));
  return h(
    "section.guide",
    h("h2", "Getting started"),
    h(
      "ol",
      step(
        "Connect an agent",
        "This prints what your MCP client needs. It also knows cursor, codex, gemini and vscode.",
        "deskbox connect claude-code",
      ),
      step(
        "Give it work",
        "It uses the default box, or makes more. Open one to watch its terminal, browser and desktop as it goes.",
      ),
      step(
        "Step in when asked",
        "When it needs a password or a decision, this page and its tab say so. Take control, then give it back.",
      ),
    ),
  );
}
