// Requests for help or approval: above every view, and in the tab's title and icon for when it is not in sight.

import { BASE } from "../lib/api.js";
import { button, h, memoizedRenderer } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { boxLink, route } from "../lib/router.js";
import { store, watch } from "../lib/store.js";
import { releaseControl, takeControl } from "./control.js";

export function alertBanners(signal, subject) {
  const element = h(".banners", { role: "alert" });
  const draw = memoizedRenderer(element);
  function update() {
    const asking = store.boxes?.filter((box) => box.control.state === "asked") ?? [];
    const who = asking.length > 1 ? `${asking.length} boxes need` : `${asking[0]?.name} needs`;
    const { held } = store;
    const calls = [asking.length && `${who} you`, held.length && `${held.length} to approve`].filter(Boolean);
    const isReviewing = route().section === "accounts" && !route().name;
    document.title = [calls.length ? `(!) ${calls.join(", ")}` : subject(), "Deskbox"].filter(Boolean).join(" · ");
    setIcon(calls.length ? "icon-help.svg" : "icon.svg");
    draw([store.isOnline, asking.map((box) => [box.id, box.control]), held.length, isReviewing], () => [
      !store.isOnline && h(".banner.offline", icon("warning"), h("p", "The server is not answering. Trying again…")),
      asking.map(request),
      held.length > 0 && !isReviewing && approvals(held.length),
    ]);
  }
  addEventListener("hashchange", update, { signal });
  signal.addEventListener("abort", () => setIcon("icon.svg"));
  watch("boxes", signal, update);
  return element;
}

function setIcon(name) {
  const [link, href] = [document.querySelector("link[rel=icon]"), `${BASE}/assets/${name}`];
  if (link.href !== href) link.href = href;
}

function approvals(count) {
  const href = document.documentElement.dataset.page === "vnc" ? `${BASE}/#/accounts` : "#/accounts";
  const headline = h("strong", `${count > 1 ? `${count} messages wait` : "A message waits"} for your approval`);
  return h(".banner.help", icon("chat"), h("p", headline), h(".row", h("a.button.strong", { href }, "Review")));
}

function request(box) {
  async function answer() {
    await takeControl(box);
    const { terminal } = box.control;
    if (route().name === box.name && route().tab !== "terminal") return; // they are looking at what they mean to use
    const link = terminal ? boxLink(box, "terminal", { name: terminal }) : boxLink(box);
    if (document.documentElement.dataset.page !== "vnc") location.hash = link;
    else if (box.name !== "default") location.assign(`${BASE}/${link}`);
  }
  return h(
    ".banner.help",
    icon("help"),
    h("p", h("strong", `The agent in ${box.name} needs you`), h("bdi", box.control.message)),
    h(
      ".row",
      button("Reply", () => void releaseControl(box, "Reply to the agent", "Send")),
      button("Take control", answer, { kind: "strong" }),
    ),
  );
}
