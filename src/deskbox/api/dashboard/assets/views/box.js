// One box: its heading, its tabs, and the tab that the route names.

import { boxPath, call } from "../lib/api.js";
import { fill, h, memoizedRenderer } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { signalSequence } from "../lib/lifetime.js";
import { boxLink, route } from "../lib/router.js";
import { findBox, store, watch } from "../lib/store.js";
import { browser } from "../tabs/browser.js";
import { changes } from "../tabs/changes.js";
import { desktop } from "../tabs/desktop.js";
import { files } from "../tabs/files.js";
import { network } from "../tabs/network.js";
import { ports } from "../tabs/ports.js";
import { recordings } from "../tabs/recordings.js";
import { terminal } from "../tabs/terminal.js";
import { timeline } from "../tabs/timeline.js";
import { vscode } from "../tabs/vscode.js";
import { notRunningNotice, badge, stateButtons, summary } from "./actions.js";
import { controlBanner, controlButton } from "./control.js";
import { graphs } from "./graphs.js";

export const TABS = [
  { name: "terminal", label: "Terminal", show: terminal },
  { name: "desktop", label: "Desktop", show: desktop },
  { name: "browser", label: "Browser", show: browser },
  { name: "vscode", label: "VS Code", show: vscode },
  { name: "files", label: "Files", show: files },
  { name: "ports", label: "Ports", show: ports },
  { name: "recordings", label: "Recordings", show: recordings, outlivesRun: true },
  { name: "timeline", label: "Timeline", show: timeline, outlivesRun: true },
  { name: "changes", label: "Changes", show: changes, outlivesRun: true },
  { name: "network", label: "Network", show: network, outlivesRun: true },
];

export function boxView(main, id, signal) {
  const [about, buttons, held, tabs] = [h(".about"), h(".row"), h("div"), h("nav.tabs", { "aria-label": "Views" })];
  const [drawAbout, drawButtons, drawHeld, drawTabs] = [about, buttons, held, tabs].map(memoizedRenderer);
  const [stage, next] = [h(".stage"), signalSequence(signal)];
  let renderedKey;
  fill(main, h("header.top", about, graphs(id, signal), buttons), tabs, held, stage);

  function update() {
    const box = findBox(route().name);
    if (box?.id !== id) return;
    const tab = TABS.find(({ name }) => name === route().tab);
    drawAbout(box, () => [h(".row", h("h1", box.name), badge(box)), h("p", summary(box))]);
    drawButtons([box.state, box.control.state, box.shared], () => [
      box.control.state === "agent" && controlButton(box),
      stateButtons(box),
    ]);
    drawHeld(box.control, () => controlBanner(box));
    drawTabs([tab?.name], () => TABS.map((each) => tabLink(box, each, each === tab)));
    const condition = tab?.outlivesRun ? !box.image_id : [box.state, box.stop_reason];
    if (renderedKey === (renderedKey = [location.hash, condition, store.epoch].join())) return;
    const tabSignal = next();
    tabs.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    fill(stage);
    if (!tab) goToLikeliestTab(box, tabSignal);
    // A request would start a box that starts on use, and looking at one is no reason to.
    else if (box.state !== "running" && !tab.outlivesRun) fill(stage, notRunningNotice(box));
    else tab.show(stage, box, tabSignal);
  }
  addEventListener("hashchange", update, { signal });
  watch("boxes", signal, update);
}

function tabLink(box, { name, label }, isCurrent) {
  return h(
    "a",
    { href: boxLink(box, name), title: label, "aria-label": label, "aria-current": isCurrent ? "page" : null },
    icon(name),
    h("span", label),
  );
}

/** Opens the tab in which the agent is probably working. */
async function goToLikeliestTab(box, signal) {
  const wantsTerminal = box.state !== "running" || (box.control.state !== "agent" && box.control.terminal);
  const { services: running = [] } = wantsTerminal
    ? {}
    : await call("GET", boxPath(box, "/activity"), { signal }).catch(() => ({}));
  const tab = running.includes("browser") ? "browser" : running.includes("vnc") ? "desktop" : "terminal";
  if (!signal.aborted) location.replace(boxLink(box, tab));
}
