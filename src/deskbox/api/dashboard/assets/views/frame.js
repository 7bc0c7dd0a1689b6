// The frame around every view: the list of boxes, requests for help, and what the route names.

import { accountsView } from "../accounts/view.js";
import { BASE } from "../lib/api.js";
import { button, fill, h, notice, memoizedRenderer, spinner } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { signalSequence } from "../lib/lifetime.js";
import { boxLink, route } from "../lib/router.js";
import { signOut } from "../lib/session.js";
import { findBox, followBoxes, followUsage, store, watch } from "../lib/store.js";
import { switchTheme } from "../lib/theme.js";
import { recordings } from "../tabs/recordings.js";
import { displayState } from "./actions.js";
import { alertBanners } from "./attention.js";
import { boxView } from "./box.js";
import { createBox } from "./create.js";
import { home } from "./home.js";
import { listenForKeys, showShortcuts } from "./keys.js";
import { logo } from "./signin.js";
import { timelines } from "./timelines.js";

export function frame(root, signal) {
  const [links, main] = [h("nav", { "aria-label": "Boxes" }), h("main", { tabIndex: -1 })];
  const [next, drawLinks] = [signalSequence(signal), memoizedRenderer(links)];
  const current = () => (route().section === "boxes" ? findBox(route().name) : undefined);
  let renderedKey;

  function update() {
    const [{ section, name }, box] = [route(), current()];
    const listed = store.boxes ?? [];
    drawLinks([section, box?.id, store.held.length, listed.map((each) => [each.id, displayState(each)])], () =>
      navigation(listed, box, section),
    );
    const place = ["recordings", "timelines"].includes(section) && location.hash;
    if (renderedKey === (renderedKey = [section, box?.id, !box && name, !store.boxes, place].join())) return;
    const viewSignal = next();
    if (!store.boxes) fill(main, spinner("Connecting…"));
    else if (box) boxView(main, box.id, viewSignal);
    else if (section === "boxes" && name) fill(main, noSuchBox());
    else if (section === "accounts") accountsView(main, viewSignal);
    else if (section === "recordings") allRecordings(main, viewSignal);
    else if (section === "timelines") timelines(main, viewSignal);
    else home(main, viewSignal);
  }

  followBoxes(signal);
  followUsage(signal);
  listenForKeys(signal, main);
  const banners = alertBanners(signal, () => current()?.name);
  fill(root, h(".frame", banners, h(".columns", sidebar(links), main)));
  addEventListener("hashchange", update, { signal });
  watch("boxes", signal, update);
}

function sidebar(links) {
  const tools = h(
    ".tools",
    button("Switch between light and dark", switchTheme, { symbol: "theme", bare: true }),
    button("Keyboard shortcuts", showShortcuts, { symbol: "keyboard", bare: true, kind: "wide-only" }),
    h(
      "a.button.bare.wide-only",
      { href: `${BASE}/v1/docs`, target: "_blank", title: "REST reference" },
      icon("vscode"),
    ),
    button("Sign out", signOut, { symbol: "leave", bare: true }),
  );
  return h("aside", h("a.brand", { href: "#/" }, logo(), "Deskbox"), links, tools);
}

function navigation(boxes, current, section) {
  const link = (href, isCurrent, ...content) => h("a", { href, "aria-current": isCurrent ? "page" : null }, content);
  return [
    link("#/", !section, icon("grid"), h("span", "Overview")),
    link(
      "#/accounts",
      section === "accounts",
      icon("chat"),
      h("span", "Accounts"),
      store.held.length > 0 && h("b.count", String(store.held.length)),
    ),
    link("#/timelines", section === "timelines", icon("timeline"), h("span", "Timelines")),
    link("#/recordings", section === "recordings", icon("recordings"), h("span", "Recordings")),
    h(
      ".heading",
      "Boxes",
      button("Add a box", () => void createBox(), { symbol: "plus", bare: true }),
    ),
    h(
      ".boxes",
      boxes.map((box) => {
        const { kind, label } = displayState(box);
        const state = kind !== "running" && h("small", label);
        return link(boxLink(box), box === current, h(`i.dot.${kind}`), h("span", box.name), state);
      }),
    ),
  ];
}

function noSuchBox() {
  const toBoxes = h("a.button", { href: "#/" }, "See all boxes");
  const toTimelines = h("a.button", { href: "#/timelines" }, "Find its timeline");
  return notice("box", "There is no such box", "It may have been deleted.", toBoxes, toTimelines);
}

function allRecordings(main, signal) {
  const stage = h(".stage");
  const about = h(".about", h("h1", "Recordings"), h("p", "Of every terminal, in deleted boxes too."));
  fill(main, h("header.top", about), stage);
  recordings(stage, null, signal);
}
