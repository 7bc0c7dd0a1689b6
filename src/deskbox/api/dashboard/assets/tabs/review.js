// The changes that wait in folders under review, and the owner's decision on them.

import { boxPath, call } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { button, h, notice, toast } from "../lib/dom.js";
import { sanitizeName } from "../lib/format.js";
import { CONFLICT, capitalized, changeList, pageNotes } from "./patches.js";

const MAX_LISTED = 8;

export function review(box, page, reload, linkTo) {
  const { changes } = page;
  if (!changes.length && !page.notes.length)
    return notice("changes", "Nothing is waiting", "What the box writes in a folder under review waits here for you.");
  const checkboxes = new Map(
    changes.map((change) => [change, checkbox(sanitizeName(change.path), () => propagate(change))]),
  );
  const all = checkbox("All changes", () => (checkboxes.forEach((each) => (each.checked = all.checked)), count()));
  const [tally, chosen] = [h("span.status"), () => changes.filter((change) => checkboxes.get(change).checked)];
  const decisions = [
    button("Discard", () => void discard(box, chosen(), reload)),
    button("Apply", () => void apply(box, chosen(), reload), { kind: "primary" }),
  ];

  /** A folder stands for all that is in it, so it is chosen only while all of that is. */
  function propagate(source) {
    const { checked } = checkboxes.get(source);
    for (const [{ path }, each] of checkboxes) {
      if (path.startsWith(`${source.path}/`) || (!checked && source.path.startsWith(`${path}/`)))
        each.checked = checked;
    }
    count();
  }
  function count() {
    const { length } = chosen();
    Object.assign(all, { checked: length === changes.length, indeterminate: length > 0 && length < changes.length });
    tally.textContent = `${length} of ${changes.length} chosen`;
    for (const each of decisions) each.disabled = !length;
  }
  const shorten = (path) => (path.startsWith(`${box.workspace}/`) ? path.slice(box.workspace.length + 1) : path);
  count();
  return [
    h(".bar.decisions", all, tally, decisions),
    changeList(changes, { lead: (change) => checkboxes.get(change), shorten, unfold: (path) => linkTo({ path }) }),
    pageNotes(page, linkTo),
  ];
}

function checkbox(label, onchange) {
  return h("input", { type: "checkbox", checked: true, "aria-label": label, onchange });
}

function sentence(text) {
  return `${capitalized(text)}.`;
}

function countChanges(items) {
  return `${items.length} change${items.length === 1 ? "" : "s"}`;
}

function remarkList(remarks) {
  const lines = remarks
    .slice(0, MAX_LISTED)
    .map(([path, reason]) => h("li", h("code", sanitizeName(path)), sentence(reason)));
  const rest = remarks.length > MAX_LISTED && h("li", `And ${remarks.length - MAX_LISTED} more.`);
  return remarks.length > 0 && h("ul.remarks", lines, rest);
}

async function apply(box, changes, reload) {
  const [overwrite, trust] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox" })];
  const [conflicts, hazards] = [changes.filter((each) => each.changed_on_host), changes.filter((each) => each.hazard)];
  let result;
  async function submit() {
    const body = { seen: versions(changes), overwrite: overwrite.checked, trust: trust.checked };
    result = await call("POST", boxPath(box, "/review/apply"), { body });
    await reload();
  }
  const content = [
    h("p", "They are written to the folder on this machine. Rolling the box back does not undo that."),
    remarkList(conflicts.map((each) => [each.host_path, CONFLICT])),
    conflicts.length > 0 && h("label.check", overwrite, "Overwrite what changed on this machine"),
    remarkList(hazards.map((each) => [each.host_path, each.hazard])),
    changes.some((each) => each.needs_trust) && h("label.check", trust, "Trust what would run unasked, and secret files"),
  ];
  if (!(await dialog(`Apply ${countChanges(changes)}?`, content, { action: "Apply", submit }))) return;
  report(result, `${result.applied.length} applied`, `Applied ${countChanges(result.applied)}.`);
}

async function discard(box, changes, reload) {
  let result;
  async function submit() {
    result = await call("POST", boxPath(box, "/review/discard"), { body: { seen: versions(changes) } });
    await reload();
  }
  const effect = h("p", "A snapshot keeps what is discarded.");
  if (await dialog(`Discard ${countChanges(changes)}?`, effect, { action: "Discard", kind: "danger", submit }))
    report(result, "Discarded", `Discarded ${countChanges(changes)}.`);
}

/** The versions that are on the screen: the box may have written others since. */
function versions(changes) {
  return Object.fromEntries(changes.map(({ path, version }) => [path, version]));
}

function report({ refused, notes = [] }, title, success) {
  if (!refused.length && !notes.length) return toast(success);
  const reasons = remarkList(refused.map(({ path, reason }) => [path, reason]));
  dialog(`${title}, ${refused.length} refused`, [reasons, notes.map((note) => h("p", sanitizeName(note)))]);
}
