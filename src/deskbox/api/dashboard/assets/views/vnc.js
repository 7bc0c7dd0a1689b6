// /vnc/: the default box's desktop, in the whole window. Whoever comes here means to start it.

import { fill, h, redrawn } from "../lib/dom.js";
import { succession } from "../lib/lifetime.js";
import { findBox, followBoxes, store, watch } from "../lib/store.js";
import { showDesktop } from "../tabs/desktop.js";
import { atRest } from "./actions.js";
import { attention } from "./attention.js";
import { controlButton } from "./control.js";

export function vnc(root, signal) {
  const [stage, control] = [h("main.stage"), h(".row")];
  const [next, drawControl] = [succession(signal), redrawn(control)];
  let shown,
    isArriving = true;
  followBoxes(signal);
  fill(
    root,
    h(
      ".frame",
      attention(signal, () => "Desktop"),
      stage,
    ),
  );
  watch("boxes", signal, () => {
    const box = findBox("default");
    if (!box) return;
    drawControl([box.id, box.control.state], () => controlButton(box));
    // Connecting starts the default box, but one that is stopped later must stay so.
    const connects = box.state === "running" || (box.state === "stopped" && isArriving);
    isArriving &&= box.state === "stopped";
    if (shown === (shown = [box.id, connects || box.state, store.epoch].join())) return;
    const stageSignal = next();
    if (connects) showDesktop(stage, box, stageSignal, control);
    else fill(stage, atRest(box));
  });
}
