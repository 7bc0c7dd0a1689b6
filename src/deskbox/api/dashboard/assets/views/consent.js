// The owner's answer to an OAuth client that asks for a box.

import { call } from "../lib/api.js";
import { field } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, spinner } from "../lib/dom.js";
import { sanitizeName } from "../lib/format.js";
import { route } from "../lib/router.js";
import { logo } from "./signin.js";

export async function consent(root, signal) {
  const path = `/v1/oauth/requests/${encodeURIComponent(route().name)}`;
  const sheet = h(".sheet", spinner("Looking the request up…"));
  document.title = "Allow access? · Deskbox";
  fill(root, h("main.alone", sheet));
  try {
    const [request, { boxes }] = await Promise.all([
      call("GET", path, { signal }),
      call("GET", "/v1/boxes", { signal }),
    ]);
    fill(sheet, consentForm(path, request, boxes));
  } catch (error) {
    fill(sheet, errorNotice(error), h("a.button", { href: "#/" }, "Go to the dashboard"));
  }
}

function consentForm(path, request, boxes) {
  const names = request.box ? [request.box] : boxes.map((box) => box.name).filter((name) => name !== "accounts");
  const boxOptions = names.map((name) => h("option", name));
  const choice = h("select", { disabled: Boolean(request.box), onchange: explain }, boxOptions);
  const mounts = h("p.caution");
  function explain() {
    const sources = boxes.find((box) => box.name === choice.value)?.mounts.map((mount) => mount.source) ?? [];
    mounts.textContent = sources.length ? `This box has folders of yours: ${sources.join(", ")}` : "";
    if (choice.value === "accounts")
      mounts.textContent = "This box is signed in to your accounts. The app could use them, whatever their rules.";
  }
  async function answer(approve) {
    const { redirect } = await call("POST", path, { body: { approve, box: choice.value } });
    if (/^(javascript|data|blob):$/.test(new URL(redirect).protocol))
      throw new Error("The app gave an unsafe address.");
    location.assign(redirect);
  }
  explain();
  return [
    logo(),
    h("h1", "Allow ", h("bdi", sanitizeName(request.client_name || "this app")), " to use a box?"),
    h("p", "It will be able to run commands, read and change files, and use the browser and desktop in that one box."),
    h(
      ".field",
      h("span", "Access goes to"),
      h(".copyable", h("code", sanitizeName(request.redirect_host))),
      h("small", "An app chooses its own name. Allow it only if you know this address and have just asked to connect."),
    ),
    field("Box", choice, "You can end its access at any time, with deskbox token revoke."),
    mounts,
    h(
      ".row.end",
      button("Deny", () => answer(false)),
      button("Allow", () => answer(true), { kind: "primary" }),
    ),
  ];
}
