// Linking a phone to native WhatsApp, by QR code or by a code to type.

import { call } from "../lib/api.js";
import { dialog, prompt } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, notice, memoizedRenderer, spinner } from "../lib/dom.js";
import { poll } from "../lib/lifetime.js";

const PAIRING = "/v1/whatsapp/pairing";

export function whatsapp(stage, signal) {
  const area = h(".scroller", spinner("Looking…"));
  const draw = memoizedRenderer(area);

  async function update(method, path, body) {
    const pairing = await call(method, path, { body, signal });
    draw(pairing, () => view(pairing));
  }
  function unlink() {
    const submit = () => update("DELETE", PAIRING);
    const text = h("p", "Agents can no longer send through it. The history is kept.");
    dialog("Unlink this phone?", text, { action: "Unlink", kind: "danger", submit });
  }
  function askForCode() {
    const input = { required: true, type: "tel", placeholder: "+1 202 555 0123" };
    const submit = (phone) => update("POST", PAIRING, { phone });
    prompt("Link with a code", "The phone's number", "Get a code", submit, input);
  }
  function view({ state, detail, phone, qr, code }) {
    const byQr = (kind) => button("Show a QR code", () => update("POST", PAIRING, {}), { kind });
    const byCode = button("Link with a code", askForCode);
    const down = (label) => button(label, () => update("POST", "/v1/whatsapp/down"));
    const up = (label) => button(label, () => update("POST", "/v1/whatsapp/up"), { kind: "primary" });
    const forget = phone && button("Unlink", unlink);
    if (state === "connected") return notice("chat", `Linked to ${phone}`, detail, down("Disconnect"), forget);
    if (state === "failed")
      return notice("warning", "WhatsApp is not working", detail, up("Try again"), down("Stop"), forget);
    if (state === "pairing" && code) {
      const steps = "In WhatsApp, open Linked devices, then Link a device, then Link with phone number instead.";
      return pairingNotice(h("code.pairing-code", code), "Type this code on your phone", steps, byQr(), down("Cancel"));
    }
    if (state === "pairing" && qr) {
      const picture = h("img.qr", { src: `data:image/png;base64,${qr}`, alt: "QR code" });
      const steps = "In WhatsApp, open Linked devices, then Link a device. The code renews itself here.";
      return pairingNotice(picture, "Scan this with your phone", steps, byCode, down("Cancel"));
    }
    if (state === "connecting" || state === "pairing")
      return h(".notice", h(".spinner"), h("p", detail || "Connecting to WhatsApp…"), h(".row", down("Cancel")));
    if (phone) return notice("chat", `${phone} is disconnected`, detail, up("Connect"), forget);
    return notice("chat", "Link your phone", detail, byQr("primary"), byCode);
  }

  fill(stage, area);
  poll(1000, signal, () => update("GET", PAIRING).catch((error) => draw(error.message, () => errorNotice(error))));
}

function pairingNotice(content, title, steps, ...actions) {
  return h(".notice", content, h("h2", title), h("p", steps), h(".row", actions));
}
