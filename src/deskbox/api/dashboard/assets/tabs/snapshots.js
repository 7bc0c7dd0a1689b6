// A box's snapshots, and what can be done with one.

import { boxPath, call, download } from "../lib/api.js";
import { dialog, field, prompt, textInput } from "../lib/dialogs.js";
import { button, h, notice, table, toast } from "../lib/dom.js";
import { formatBytes, formatTime, sanitizeName } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { boxLink } from "../lib/router.js";

const REASONS = { automatic: "Automatic", rollback: "Before a rollback", discard: "Before a discard" };

export function titleOf(snapshot) {
  return sanitizeName(snapshot.name ?? REASONS[snapshot.reason] ?? snapshot.id);
}

export function takeButton(box, then) {
  const submit = (name) => call("POST", boxPath(box, "/snapshots"), { body: { name: name.trim() || null } }).then(then);
  const ask = () => void prompt("Take a snapshot", "Name, if you like", "Take", submit, { maxLength: 100 });
  return button("Take a snapshot", ask, { symbol: "snapshot", kind: "shrinks" });
}

export function rollBackButton(box, snapshot, label, then = () => {}) {
  async function submit() {
    await call("POST", boxPath(box, "/rollback"), { body: { snapshot: snapshot.id } });
    toast(`Rolled ${box.name} back.`);
    await then();
  }
  async function ask() {
    const { left_out: leftOut } = await call("GET", `/v1/snapshots/${encodeURIComponent(snapshot.id)}`);
    const effect = `Its files become those of ${formatTime(snapshot.created_at)}, and its programs restart.`;
    const content = [
      h("p", `${effect} What it has now is kept in a new snapshot.`),
      h("p.caution", `Not rolled back: ${sanitizeName(leftOut.join("; "))}.`),
    ];
    dialog(`Roll ${box.name} back?`, content, { action: "Roll back", kind: "danger", submit });
  }
  return button(label, ask, { symbol: "undo", kind: "shrinks" });
}

export function snapshotList(box, snapshots, reload) {
  function row(snapshot) {
    const [path, title] = [`/v1/snapshots/${snapshot.id}`, titleOf(snapshot)];
    const remove = () =>
      void dialog("Delete this snapshot?", h("p", "Boxes that were made from it keep their files."), {
        action: "Delete",
        kind: "danger",
        submit: () => call("DELETE", path).then(reload),
      });
    const save = () => download(`${path}/export`, {}, `${box.name}-${snapshot.id}.tar`);
    const href = boxLink(box, "changes", { view: "diff", since: snapshot.id });
    return [
      h("a.name", { href, title: "What has changed since" }, icon("snapshot"), h("span", title)),
      formatTime(snapshot.created_at),
      `${formatBytes(snapshot.size_bytes)} · by the ${snapshot.made_by === "box" ? "agent" : snapshot.made_by}`,
      h(
        ".row.end",
        rollBackButton(box, snapshot, "Roll back", reload),
        button(`Fork ${title}`, () => void fork(box, snapshot), { symbol: "fork", bare: true }),
        button(`Export ${title}`, save, { symbol: "download", bare: true }),
        button(`Delete ${title}`, remove, { symbol: "trash", bare: true }),
      ),
    ];
  }
  return snapshots.length
    ? h(".snapshots", table(["Snapshot", "Taken", "Size", ""], snapshots.toReversed().map(row)))
    : notice("snapshot", "No snapshots yet", "Take one before something risky, and you can roll back to it.");
}

function fork(box, snapshot) {
  const count = textInput({ type: "number", min: 1, max: 500, value: 1, required: true });
  async function submit() {
    const body = { snapshot: snapshot.id, count: count.valueAsNumber };
    const { boxes, left_out: leftOut } = await call("POST", boxPath(box, "/fork"), { body });
    toast(`Made ${boxes.length > 1 ? `${boxes.length} boxes` : boxes[0].name}, without ${leftOut.join("; ")}.`);
  }
  const hint = "Each starts with this snapshot's files and this box's settings.";
  return dialog(`Fork ${titleOf(snapshot)}`, field("How many boxes", count, hint), { action: "Fork", submit });
}
