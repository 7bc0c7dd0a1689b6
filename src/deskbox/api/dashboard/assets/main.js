// Chooses between signing in, the dashboard, a consent page and the full-window desktop.

import { session, sessionEvents } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { succession } from "./lib/lifetime.js";
import { route, takeCode } from "./lib/router.js";
import { redeem } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { consent } from "./views/consent.js";
import { frame } from "./views/frame.js";
import { signInView } from "./views/signin.js";
import { vnc } from "./views/vnc.js";

const next = succession();
let shown;

function show(complaint = "") {
  const { section, name } = route();
  const inside = document.documentElement.dataset.page === "vnc" ? vnc : section === "consent" ? consent : frame;
  const view = session() ? inside : signInView;
  if (shown === (shown = [view.name, session()?.id, view === consent && name, view === signInView && complaint].join()))
    return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  view(fill(document.getElementById("app")), next(), complaint);
}

async function arrive() {
  const code = takeCode();
  try {
    if (code) await redeem(code);
    show();
  } catch (error) {
    show(error.message);
  }
}

applyTheme();
addEventListener("hashchange", arrive);
sessionEvents.addEventListener("change", () => show());
arrive();
