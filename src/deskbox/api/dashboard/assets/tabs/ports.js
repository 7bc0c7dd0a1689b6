// What listens in a box, and links to it.

import { boxPath, call, requireCrossOrigin } from "../lib/api.js";
import { dialog, field, textInput } from "../lib/dialogs.js";
import {
  button,
  copyable,
  errorNotice,
  fill,
  h,
  notice,
  externalLink,
  memoizedRenderer,
  showError,
  table,
} from "../lib/dom.js";
import { formatTime, sanitizeName } from "../lib/format.js";
import { poll } from "../lib/lifetime.js";

const LIFETIMES = { "An hour": 3600, "A day": 86400, "A week": 604800 };

/** Opens the link that `fetchLink` gives in a new tab, which gets no handle on this one. */
export async function openInNewTab(fetchLink) {
  const url = await fetchLink();
  // After a slow answer the click no longer counts, and a new tab would be blocked.
  if (navigator.userActivation?.isActive) open(url, "_blank", "noopener,noreferrer");
  else dialog("Your link is ready", externalLink("Open in a new tab", url));
}

export function ports(stage, box, signal) {
  const [path, list] = [boxPath(box, "/ports"), h(".scroller")];
  const draw = memoizedRenderer(list);
  const visit = (port) =>
    openInNewTab(async () => requireCrossOrigin((await call("POST", path, { body: { port } })).url));
  const other = textInput({
    type: "number",
    min: 1,
    max: 65535,
    required: true,
    placeholder: "Port",
    "aria-label": "Another port",
  });

  function row({ port, process }) {
    const actions = [
      button("Open", () => visit(port), { symbol: "outside" }),
      button("Share", () => void share(path, port), { symbol: "link" }),
    ];
    return [h("b", String(port)), sanitizeName(process ?? ""), h(".row.end", actions)];
  }
  async function load() {
    try {
      const found = (await call("GET", path, { signal })).ports;
      const advice = "Start a web server in the box, even on its localhost, and open it from here.";
      const empty = () => notice("ports", "Nothing is listening", advice);
      draw(found, () => (found.length ? table(["Port", "Program", ""], found.map(row)) : empty()));
    } catch (error) {
      draw(error.message, () => errorNotice(error));
    }
  }
  function onsubmit(event) {
    event.preventDefault();
    visit(other.valueAsNumber).catch(showError);
  }
  const hint = h("span.status", "Each is private until you share it.");
  fill(stage, h("form.bar", { onsubmit }, hint, other, h("button.button", "Open")), list);
  poll(3000, signal, load);
}

async function share(path, port) {
  const lifetimeOptions = Object.entries(LIFETIMES).map(([label, value]) => h("option", { value }, label));
  const lifetime = h("select", lifetimeOptions);
  let preview;
  const submit = async () =>
    (preview = await call("POST", path, { body: { port, share_seconds: Number(lifetime.value) } }));
  const choice = field("For how long", lifetime, "Anyone who has the link and can reach this server can use the port.");
  if (await dialog(`Share port ${port}`, choice, { action: "Make a link", submit })) {
    const expiry = h("p", `The link works until ${formatTime(preview.expires_at)}.`);
    dialog(`Port ${port} is shared`, [copyable(preview.url), expiry]);
  }
}
