// Where a box may connect, what it was denied, and the secrets that it can use.

import { boxPath, call } from "../lib/api.js";
import { textInput } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, memoizedRenderer, showError, toast } from "../lib/dom.js";
import { formatTime, sanitizeName } from "../lib/format.js";
import { poll } from "../lib/lifetime.js";
import { secrets } from "./secrets.js";

export const MODES = {
  public: ["Public", "The internet, but not this machine or its private network, unless a rule names them."],
  allowlist: ["Allowlist", "Only what a rule names."],
  none: ["None", "No connections at all."],
};

export function modeOptions(chosen) {
  return Object.entries(MODES).map(([value, [label]]) => h("option", { value, selected: value === chosen }, label));
}

export function network(stage, box, signal) {
  const [path, parts] = [boxPath(box, "/network"), [h("section"), h("section"), h("div")]];
  const [drawMode, drawDenials, drawRules] = parts.map(memoizedRenderer);
  const rule = textInput({
    required: true,
    placeholder: "*.example.com, host:443 or packages",
    "aria-label": "New rule",
  });
  const errorArea = h("div");
  const positions = new Map();
  let changeCount = 0;

  async function change(method, rest, body, query) {
    const policy = await call(method, path + rest, { body, query });
    changeCount += 1;
    show(policy);
  }
  const allow = (newRule) => change("POST", "/allow", { rule: newRule });
  const forbid = (oldRule) => change("DELETE", "/allow", undefined, { rule: oldRule });
  function denial({ host, port, reason, count, last_at: at, rule: suggestedRule }) {
    const act = () => allow(suggestedRule).then(() => toast(`Allowed ${sanitizeName(suggestedRule)}.`));
    const allowing = suggestedRule && button("Allow", act, { kind: "primary" });
    if (allowing) allowing.ariaLabel = allowing.title = `Allow ${sanitizeName(suggestedRule)}`;
    const detail = `${sanitizeName(reason)} · ${count === 1 ? "once" : `${count} times`}, last ${formatTime(at)}`;
    return h("li", h("div", h("code", sanitizeName(port ? `${host}:${port}` : host)), h("small", detail)), allowing);
  }
  /** Keeps denials in a stable order. New ones go last, or a box could slip another host under the pointer just before a click. */
  function inStableOrder(denials) {
    const keyOf = ({ host, port, reason }) => [host, port, reason].join();
    for (const key of denials.map(keyOf)) if (!positions.has(key)) positions.set(key, positions.size);
    return denials.toSorted((a, b) => positions.get(keyOf(a)) - positions.get(keyOf(b)));
  }
  function show({ mode, allow: rules, host_ports: ports, denials }) {
    function onchange({ target }) {
      change("PUT", "", { mode: target.value }).catch((error) => (showError(error), (target.value = mode)));
    }
    drawMode([mode, ports], () => [
      h("header", h("h2", "Mode"), h("select", { onchange, "aria-label": "Mode" }, modeOptions(mode))),
      h("p", MODES[mode]?.[1], ports.length > 0 && ` It can also reach this machine's port ${ports.join(", ")}.`),
    ]);
    drawDenials(denials, () => [
      h("header", h("h2", "Denied")),
      denials.length ? h("ul.entries", inStableOrder(denials).map(denial)) : h("p", "Nothing has been denied."),
    ]);
    const remove = (each) =>
      button(`Remove ${sanitizeName(each)}`, () => forbid(each), { symbol: "close", bare: true });
    drawRules(rules, () =>
      h(
        "ul.entries",
        rules.map((each) => h("li", h("code", sanitizeName(each)), remove(each))),
      ),
    );
  }
  function onsubmit(event) {
    event.preventDefault();
    allow(rule.value.trim()).then(() => (rule.value = ""), showError);
  }
  const adding = h("form.row", { onsubmit }, rule, h("button.button", "Add rule"));
  const rules = h("section", h("header", h("h2", "Rules")), parts[2], adding);
  const panels = h(".panels", { hidden: true }, parts[0], parts[1], rules, secrets(box, signal));
  fill(stage, h(".scroller", errorArea, panels));
  poll(2000, signal, async () => {
    const before = changeCount;
    try {
      const policy = await call("GET", path, { signal });
      if (changeCount === before) show(policy);
      fill(errorArea);
      panels.hidden = false;
    } catch (error) {
      if (panels.hidden) fill(errorArea, errorNotice(error));
    }
  });
}
