// /vnc/: the default box's desktop, in the whole window. Whoever comes here means to start it.

import { fill, h, memoizedRenderer } from "../lib/dom.js";
import { signalSequence } from "../lib/lifetime.js";
import { findBox, followBoxes, store, watch } from "../lib/store.js";
import { showDesktop } from "../tabs/desktop.js";
import { notRunningNotice } from "./actions.js";
import { alertBanners } from "./attention.js";
import { controlButton } from "./control.js";

export function vnc(root, signal) {
  const [stage, control] = [h("main.stage"), h(".row")];
  const [next, drawControl] = [signalSequence(signal), memoizedRenderer(control)];
  let renderedKey,
    isFirstConnection = true;
  followBoxes(signal);
  const banners = alertBanners(signal, () => "Desktop");
  fill(root, h(".frame", banners, stage));
  watch("boxes", signal, () => {
    const box = findBox("default");
    if (!box) return;
    drawControl([box.id, box.control.state], () => controlButton(box));
    // Connecting starts the default box, but one that is stopped later must stay so.
    const connects = box.state === "running" || (box.state === "stopped" && isFirstConnection);
    isFirstConnection &&= box.state === "stopped";
    if (renderedKey === (renderedKey = [box.id, connects || box.state, store.epoch].join())) return;
    const stageSignal = next();
    if (connects) showDesktop(stage, box, stageSignal, control);
    else fill(stage, notRunningNotice(box));
  });
}
