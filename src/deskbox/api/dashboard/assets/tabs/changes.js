// What has changed in a box's files: what waits for review, a diff, and its snapshots.

import { boxPath, call } from "../lib/api.js";
import { button, errorNotice, fill, h, notice, spinner } from "../lib/dom.js";
import { formatTime, sanitizeName } from "../lib/format.js";
import { signalSequence } from "../lib/lifetime.js";
import { boxLink, route } from "../lib/router.js";
import { notRunningNotice } from "../views/actions.js";
import { changeList, pageNotes } from "./patches.js";
import { review } from "./review.js";
import { snapshotList, takeButton, titleOf } from "./snapshots.js";

const MAX_CHANGES = 1000;

export function changes(stage, box, signal) {
  // It has no files until its first start, which a request would bring about.
  if (box.state === "stopped" && !box.image_id) return fill(stage, notRunningNotice(box));
  const { query } = route();
  const get = (rest, signal, query) => call("GET", boxPath(box, rest), { query, signal });
  const chosen = (...names) => Object.fromEntries([...query].filter(([name, value]) => names.includes(name) && value));
  const getChanges = (rest, signal, more) =>
    get(rest, signal, { patch: true, limit: MAX_CHANGES, ...chosen("path", "cursor"), ...more });
  const linkTo = (more) => boxLink(box, "changes", { view, ...chosen("since", "path"), ...more });
  const getSnapshots = async (signal) => (await get("/snapshots", signal)).snapshots;
  const since = query.get("since") ? { snapshot: query.get("since") } : {};
  const showDiff = async (signal) =>
    diff(box, since.snapshot, await getSnapshots(signal), await getChanges("/diff", signal, since), linkTo);
  const showReview = async (signal) => review(box, await getChanges("/review", signal), load, linkTo);
  const views = {
    ...(box.mounts.some((mount) => mount.review && !mount.branch) && { review: ["To review", showReview] }),
    diff: ["Diff", showDiff],
    // In a live folder, only what the machine would run unasked waits.
    ...(box.mounts.some((mount) => !(mount.read_only || mount.branch)) && { review: ["To review", showReview] }),
    snapshots: ["Snapshots", async (signal) => snapshotList(box, await getSnapshots(signal), load)],
  };
  const view = Object.hasOwn(views, query.get("view")) ? query.get("view") : Object.keys(views)[0];
  const [content, next] = [h(".scroller.sections", spinner("Comparing…")), signalSequence(signal)];
  const scope = query.get("path") && h("p.aside", `Only ${sanitizeName(query.get("path"))} is shown.`);

  async function load() {
    const requestSignal = next();
    const shown = await views[view][1](requestSignal).catch((error) => errorNotice(error, load));
    if (!requestSignal.aborted) fill(content, scope, shown);
  }
  const chips = Object.entries(views).map(([name, [label]]) =>
    h("a", { href: boxLink(box, "changes", { view: name }), "aria-current": name === view ? "page" : null }, label),
  );
  const showSnapshots = () =>
    view === "snapshots" ? load() : (location.hash = boxLink(box, "changes", { view: "snapshots" }));
  const refresh = button("Refresh", load, { symbol: "reload", bare: true });
  fill(stage, h(".bar.spread", h("nav.chips", chips), refresh, takeButton(box, showSnapshots)), content);
  load();
}

function diff(box, since, snapshots, page, linkTo) {
  const { changes: found, truncated } = page;
  const option = (each) =>
    h("option", { value: each.id, selected: each.id === since }, `${titleOf(each)}, ${formatTime(each.created_at)}`);
  const onchange = ({ target }) => (location.hash = boxLink(box, "changes", { view: "diff", since: target.value }));
  const sinceCreation = h("option", { value: "" }, "The box was made");
  const choice = h("select", { onchange }, sinceCreation, snapshots.toReversed().map(option));
  const tally = h("span.status", `${found.length}${truncated ? "+" : ""} changed`);
  return [
    h(".bar", h("label.check.since", "Since", choice), tally),
    found.length
      ? changeList(found, { unfold: (path) => linkTo({ path }) })
      : notice("changes", "No changes", "Its files are as they were."),
    pageNotes(page, linkTo),
  ];
}
