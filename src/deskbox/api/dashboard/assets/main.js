// Chooses between signing in, the dashboard, a consent page and the full-window desktop.

import { session, sessionEvents } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { signalSequence } from "./lib/lifetime.js";
import { route, takeCode } from "./lib/router.js";
import { redeem } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { consent } from "./views/consent.js";
import { frame } from "./views/frame.js";
import { signInView } from "./views/signin.js";
import { vnc } from "./views/vnc.js";

const next = signalSequence();
let renderedKey;

function show(errorMessage = "") {
  const { section, name } = route();
  const signedInView = document.documentElement.dataset.page === "vnc" ? vnc : section === "consent" ? consent : frame;
  const view = session() ? signedInView : signInView;
  if (
    renderedKey ===
    (renderedKey = [view.name, session()?.id, view === consent && name, view === signInView && errorMessage].join())
  )
    return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  view(fill(document.getElementById("app")), next(), errorMessage);
}

async function onNavigate() {
  const code = takeCode();
  try {
    if (code) await redeem(code);
    show();
  } catch (error) {
    show(error.message);
  }
}

applyTheme();
addEventListener("hashchange", onNavigate);
sessionEvents.addEventListener("change", () => show());
onNavigate();
