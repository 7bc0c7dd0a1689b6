// Where a box may connect, what it was denied, and the secrets that it can use.

import { boxPath, call } from "../lib/api.js";
import { textInput } from "../lib/dialogs.js";
import { button, failure, fill, h, redrawn, report, toast } from "../lib/dom.js";
import { moment, visible } from "../lib/format.js";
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
  const [drawMode, drawDenials, drawRules] = parts.map(redrawn);
  const rule = textInput({
    required: true,
    placeholder: "*.example.com, host:443 or packages",
    "aria-label": "New rule",
  });
  const trouble = h("div");
  const places = new Map();
  let changesMade = 0;

  async function change(method, rest, body, query) {
    const now = await call(method, path + rest, { body, query });
    changesMade += 1;
    show(now);
  }
  const allow = (wanted) => change("POST", "/allow", { rule: wanted });
  const forbid = (unwanted) => change("DELETE", "/allow", undefined, { rule: unwanted });
  function denial({ host, port, reason, count, last_at: at, rule: cure }) {
    const act = () => allow(cure).then(() => toast(`Allowed ${visible(cure)}.`));
    const allowing = cure && button("Allow", act, { kind: "primary" });
    if (allowing) allowing.ariaLabel = allowing.title = `Allow ${visible(cure)}`;
    const detail = `${visible(reason)} · ${count === 1 ? "once" : `${count} times`}, last ${moment(at)}`;
    return h("li", h("div", h("code", visible(port ? `${host}:${port}` : host)), h("small", detail)), allowing);
  }
  /** New ones go last, or a box could slip another host under the pointer just before a click. */
  function steady(denials) {
    const keyOf = ({ host, port, reason }) => [host, port, reason].join();
    for (const key of denials.map(keyOf)) if (!places.has(key)) places.set(key, places.size);
    return denials.toSorted((a, b) => places.get(keyOf(a)) - places.get(keyOf(b)));
  }
  function show({ mode, allow: rules, host_ports: ports, denials }) {
    function onchange({ target }) {
      change("PUT", "", { mode: target.value }).catch((error) => (report(error), (target.value = mode)));
    }
    drawMode([mode, ports], () => [
      h("header", h("h2", "Mode"), h("select", { onchange, "aria-label": "Mode" }, modeOptions(mode))),
      h("p", MODES[mode]?.[1], ports.length > 0 && ` It can also reach this machine's port ${ports.join(", ")}.`),
    ]);
    drawDenials(denials, () => [
      h("header", h("h2", "Denied")),
      denials.length ? h("ul.entries", steady(denials).map(denial)) : h("p", "Nothing has been denied."),
    ]);
    const remove = (each) => button(`Remove ${visible(each)}`, () => forbid(each), { symbol: "close", bare: true });
    drawRules(rules, () =>
      h(
        "ul.entries",
        rules.map((each) => h("li", h("code", visible(each)), remove(each))),
      ),
    );
  }
  function onsubmit(event) {
    event.preventDefault();
    allow(rule.value.trim()).then(() => (rule.value = ""), report);
  }
  const adding = h("form.row", { onsubmit }, rule, h("button.button", "Add rule"));
  const rules = h("section", h("header", h("h2", "Rules")), parts[2], adding);
  const panels = h(".panels", { hidden: true }, parts[0], parts[1], rules, secrets(box, signal));
  fill(stage, h(".scroller", trouble, panels));
  poll(2000, signal, async () => {
    const before = changesMade;
    try {
      const now = await call("GET", path, { signal });
      if (changesMade === before) show(now);
      fill(trouble);
      panels.hidden = false;
    } catch (error) {
      if (panels.hidden) fill(trouble, failure(error));
    }
  });
}
