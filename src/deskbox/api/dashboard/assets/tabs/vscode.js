// VS Code, which the box serves on an origin of its own.

import { boxPath, call, requireCrossOrigin } from "../lib/api.js";
import { button, errorNotice, fill, h, spinner } from "../lib/dom.js";
import { openInNewTab } from "./ports.js";
import { fullScreenButton, whenRunning } from "./service.js";

const SERVICE = {
  service: "vscode",
  symbol: "vscode",
  name: "VS Code",
  purpose: "It opens on the workspace, and takes about 400 MB of the box's memory.",
};
// Its own origin is all that allow-same-origin gives it. It cannot navigate this page.
const SANDBOX = "allow-scripts allow-same-origin allow-forms allow-downloads allow-modals allow-popups";

export function vscode(stage, box, signal) {
  const link = async () => requireCrossOrigin((await call("POST", boxPath(box, "/vscode"), { signal })).url);
  async function show() {
    fill(stage, spinner("Starting VS Code…"));
    try {
      const frame = h("iframe", {
        title: "VS Code",
        sandbox: SANDBOX,
        referrerPolicy: "no-referrer",
        src: await link(),
      });
      const hint = h("span.status", "Blank? A browser that blocks storage in frames needs a new tab.");
      const newTabButton = button("Open in a new tab", () => openInNewTab(link), { symbol: "outside" });
      fill(stage, h(".bar", hint, newTabButton, fullScreenButton(frame)), frame);
    } catch (error) {
      if (!signal.aborted) fill(stage, errorNotice(error, show));
    }
  }
  whenRunning(stage, box, signal, SERVICE, show);
}
