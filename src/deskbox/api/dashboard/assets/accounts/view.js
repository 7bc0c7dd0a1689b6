// The Accounts section: what waits for approval, each account's state and rules, and the tabs of the two devices.

import { call } from "../lib/api.js";
import { errorNotice, fill, h, memoizedRenderer, spinner, withCode } from "../lib/dom.js";
import { sanitizeName } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { poll } from "../lib/lifetime.js";
import { route } from "../lib/router.js";
import { android } from "./android.js";
import { approvedRecipients, heldSends, recentSends, TITLES } from "./sends.js";
import { whatsapp } from "./whatsapp.js";

const TABS = [
  { name: "", label: "Overview", symbol: "grid", view: overview },
  { name: "whatsapp", label: "WhatsApp", symbol: "chat", view: whatsapp },
  { name: "android", label: "Android", symbol: "phone", view: android },
];
const STATES = {
  ready: ["running", "Ready"],
  signed_out: ["stopped", "Signed out"],
  unavailable: ["stopped", "Unavailable"],
  unchecked: ["held", "Not checked"],
};
const CHANNEL_LABELS = { whatsapp: "Linked device", openmessage: "OpenMessage", android: "SMS over adb" };

export function accountsView(main, signal) {
  const [current, stage] = [TABS.find(({ name }) => name === route().name) ?? TABS[0], h(".stage.accounts")];
  const link = (tab) =>
    h(
      "a",
      { href: `#/accounts${tab.name && `/${tab.name}`}`, "aria-current": tab === current ? "page" : null },
      icon(tab.symbol),
      tab.label,
    );
  const about = h(".about", h("h1", "Accounts"), h("p", "What agents can read and send in your name."));
  fill(main, h("header.top", about), h("nav.tabs", { "aria-label": "Accounts" }, TABS.map(link)), stage);
  current.view(stage, signal);
}

function overview(stage, signal) {
  const cards = h(".cards", spinner("Looking…"));
  const draw = memoizedRenderer(cards);
  const states = h("section", h("h2", "State and rules"), cards);
  fill(stage, h(".scroller.padded", heldSends(signal), states, approvedRecipients(signal), recentSends(signal)));
  poll(5000, signal, async () => {
    try {
      const { accounts } = await call("GET", "/v1/accounts", { signal });
      draw(accounts, () => accounts.map(card));
    } catch (error) {
      draw(error.message, () => errorNotice(error));
    }
  });
}

function card(account) {
  const [kind, label] = STATES[account.state];
  return h(
    "article.card",
    h(
      "header",
      h("h3", TITLES[account.account]),
      h(`span.badge.${kind}`, label),
      h("p", CHANNEL_LABELS[account.channel] ?? "Web app"),
    ),
    h("p.rules", rules(account)),
    account.detail && h("small", withCode(sanitizeName(account.detail))),
  );
}

function rules({ read_only, needs_approval, needs_first_approval, allowed_recipients: allowed }) {
  if (read_only) return "Read-only: it sends and changes nothing.";
  if (needs_first_approval) return "Asks you before an agent sends to anyone new.";
  const whom = allowed ? ["only to ", allowed.map((rule, index) => [index > 0 && ", ", h("bdi", rule)])] : "to anyone";
  return ["Sends ", whom, needs_approval ? ", once you approve." : ", without asking you."];
}
