// Keyboard shortcuts.

import { dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { boxLink, route } from "../lib/router.js";
import { findBox, store } from "../lib/store.js";
import { TABS } from "./box.js";
import { createBox } from "./create.js";

const SHORTCUTS = [
  ["1 – 9, 0", "A box's tabs"],
  ["j / k", "The next or previous box"],
  ["o", "Overview"],
  ["n", "New box"],
  ["i", "Type in the terminal, desktop or browser"],
  ["Ctrl+Shift+.", "Stop typing there"],
  ["?", "This list"],
];

export function showShortcuts() {
  const entries = SHORTCUTS.map(([keys, meaning]) => [h("dt", h("kbd", keys)), h("dd", meaning)]);
  dialog("Keyboard shortcuts", h("dl", entries));
}

export function listenForKeys(signal, main) {
  function onKey(event) {
    // Terminals and desktops keep Tab and Escape for themselves, so there has to be another way out.
    const leaves = event.ctrlKey && event.shiftKey && event.code === "Period";
    const isTyping = event.target.closest?.("input, textarea, select, dialog, .screen");
    const isPlain = !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
    const action = leaves ? () => main.focus() : isPlain && store.boxes && actionOf(event.key, main);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }
  addEventListener("keydown", onKey, { signal, capture: true });
}

function actionOf(key, main) {
  const box = route().section === "boxes" && findBox(route().name);
  const go = (link) => () => (location.hash = link);
  const neighbour = (step) => store.boxes.at((store.boxes.indexOf(box) + step) % store.boxes.length);
  if (box && /^\d$/.test(key)) return go(boxLink(box, TABS.at(key - 1).name));
  if (key === "j" || key === "k") return go(boxLink(neighbour(key === "j" ? 1 : box ? -1 : 0), box ? route().tab : ""));
  if (key === "i") return () => main.querySelector(".screen textarea, .screen canvas[tabindex]")?.focus();
  return { o: go("#/"), n: createBox, "?": showShortcuts }[key];
}
