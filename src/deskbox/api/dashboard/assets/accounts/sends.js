// Sends that wait for approval, the recipients who need none, and the latest sends.

import { call } from "../lib/api.js";
import { prompt } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, memoizedRenderer, showError, toast } from "../lib/dom.js";
import { formatTime, sanitizeName, sanitizeText } from "../lib/format.js";
import { signalSequence } from "../lib/lifetime.js";
import { store, watch } from "../lib/store.js";

export const TITLES = {
  outlook: "Outlook",
  whatsapp: "WhatsApp",
  "google-messages": "Google Messages",
  android: "Android",
};

const ACTIONS = { send: "", reply: ": reply", reply_all: ": reply to all", forward: ": forward" };
const STATES = {
  sending: ["held", "Sending"],
  sent: ["running", "Sent"],
  failed: ["failed", "Not sent"],
  unknown: ["asked", "Unknown"],
  denied: ["stopped", "Denied"],
};
const SETTLE_MILLISECONDS = 800;

export function heldSends(signal) {
  // Cards move up as others go, and a second click must not approve the next one unread.
  const [list, cards] = [h("fieldset"), new Map()];
  const element = h("section.approvals", h("h2", "Waiting for your approval"), list);
  let settling;
  watch("boxes", signal, () => {
    element.hidden = !store.held.length;
    for (const [id, node] of cards) {
      if (store.held.some((send) => send.id === id)) continue;
      node.remove();
      cards.delete(id);
      list.disabled = true;
      clearTimeout(settling);
      settling = setTimeout(() => (list.disabled = false), SETTLE_MILLISECONDS);
    }
    for (const send of store.held) if (!cards.has(send.id)) cards.set(send.id, list.appendChild(card(send, signal)));
  });
  return element;
}

function card(send, signal) {
  const [path, picture] = [`/v1/sends/${send.id}`, h(".picture")];
  async function approve(always) {
    const { state, detail } = await call("POST", `${path}/approve`, { body: { always } });
    if (state === "sent") toast("Sent.");
    else if (state === "sending") toast("Approved. It is still on its way.");
    else showError(new Error(detail));
  }
  const refuse = (note) => call("POST", `${path}/deny`, { body: { note } });
  const deny = () => void prompt("Deny this message?", "A note for the agent (optional)", "Deny", refuse, {});
  const whom = send.new_recipients.length === 1 ? "this recipient" : `these ${send.new_recipients.length} recipients`;
  const approvals = [
    ...(send.new_recipients.length ? [button(`Always for ${whom}`, () => approve(true))] : []),
    button("Approve", () => approve(false), { kind: "primary" }),
  ];
  async function showPicture() {
    for (const each of approvals) each.disabled = true;
    try {
      const { image } = (await call("GET", path, { signal })).draft;
      const node = h("img", { src: `data:image/png;base64,${image}`, alt: "The attached picture" });
      await node.decode();
      fill(picture, node);
      for (const each of approvals) each.disabled = false;
    } catch (error) {
      fill(picture, errorNotice(error, showPicture));
    }
  }
  if (send.has_picture) showPicture();
  return h(
    "article.card",
    h("header", h("h3", TITLES[send.account] + ACTIONS[send.draft.action]), h("small", formatTime(send.created_at))),
    contents(send),
    send.has_picture && picture,
    h(".row.end", button("Deny", deny), approvals),
  );
}

function contents({ draft, token_id, new_recipients }) {
  const marked = (each) => recipient(each, new_recipients.some(({ id }) => id === each.id));
  const fact = (name, value) => value && [h("dt", name), h("dd", value)];
  return [
    h(
      "dl",
      fact("To", draft.to.map(marked)),
      fact("Cc", draft.cc.length > 0 && draft.cc.map(marked)),
      fact("Subject", draft.subject && h("bdi", sanitizeName(draft.subject))),
      fact("Token", token_id),
    ),
    draft.text && h("p.message", h("bdi", sanitizeText(draft.text))),
    draft.action === "forward" && h("p.caution", "The mail that it forwards goes too, with its attachments."),
  ];
}

/** The address is set apart, since a name can be made to look like one. */
function recipient({ name, address, id, is_group }, isNew = false) {
  return h(
    ".recipient",
    name && h("bdi", sanitizeName(name)),
    is_group && h("span.badge.held", "Group"),
    address
      ? h("code", h("bdi", sanitizeName(address)))
      : h("small", "No address shown; id ", h("bdi", sanitizeName(id))),
    isNew && h("span.badge.asked", "New"),
  );
}

export function approvedRecipients(signal) {
  const list = h(".sends.approved");
  const [draw, next] = [memoizedRenderer(list), signalSequence(signal)];
  let known;
  async function load() {
    try {
      const { recipients } = await call("GET", "/v1/approved-recipients", { signal: next() });
      draw(recipients, () => (recipients.length ? recipients.map(entry) : h("p", "You have approved nobody for good.")));
    } catch (error) {
      if (error.name !== "AbortError") draw(error.message, () => errorNotice(error, load));
    }
  }
  function entry(approval) {
    const forget = () => call("DELETE", `/v1/approved-recipients/${approval.id}`).finally(load);
    return h(".row", recipient(approval.recipient), h("small", TITLES[approval.account]), button("Forget", forget));
  }
  watch("boxes", signal, () => known !== (known = store.held) && load());
  return h("section", h("h2", "Approved recipients"), list);
}

export function recentSends(signal) {
  const list = h(".sends");
  const [draw, next, opened] = [memoizedRenderer(list), signalSequence(signal), new Set()];
  let known;
  async function load() {
    try {
      const { sends } = await call("GET", "/v1/sends", { signal: next() });
      const past = sends.filter(({ state }) => state !== "held");
      draw(past, () => (past.length ? past.map((send) => row(send, opened)) : h("p", "Nothing has been sent yet.")));
    } catch (error) {
      if (error.name !== "AbortError") draw(error.message, () => errorNotice(error, load));
    }
  }
  watch("boxes", signal, () => known !== (known = store.held) && load());
  return h("section", h("h2", "Recent sends"), list);
}

function row(send, opened) {
  const [[kind, label], { to, cc, subject, text }] = [STATES[send.state], send.draft];
  const names = [...to, ...cc].map((each) => each.name || each.address || each.id).join(", ");
  const ontoggle = ({ target }) => (target.open ? opened.add(send.id) : opened.delete(send.id));
  return h(
    "details",
    { open: opened.has(send.id), ontoggle },
    h(
      "summary",
      h(`span.badge.${kind}`, label),
      h("b", h("bdi", sanitizeName(names))),
      h("span.excerpt", h("bdi", sanitizeName((subject || text).slice(0, 200).replace(/\s+/g, " ")))),
      h("small", `${TITLES[send.account]} · ${formatTime(send.created_at)}`),
    ),
    h(".contents", send.detail && h("p.caution", h("bdi", sanitizeName(send.detail))), contents(send)),
  );
}
