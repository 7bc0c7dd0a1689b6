// Who did what in a box, newest first, as it happens. The box may have been deleted.

import { boxPath, call, download } from "../lib/api.js";
import { button, errorNotice, fill, h, notice, memoizedRenderer } from "../lib/dom.js";
import { sanitizeName, sanitizeText } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { route } from "../lib/router.js";
import { player } from "./player.js";
import { rollBackButton } from "./snapshots.js";

const PAGE = 200;
const MAX_ROWS = 2000;
const WAIT_SECONDS = 30;
const SYMBOLS = {
  apply: "changes",
  box: "box",
  browser: "browser",
  code: "terminal",
  command: "terminal",
  connection: "network",
  control: "person",
  desktop: "desktop",
  discard: "changes",
  file: "file",
  fork: "fork",
  network: "network",
  rollback: "undo",
  secret: "key",
  snapshot: "snapshot",
  terminal: "keyboard",
  undo: "undo",
};

export function timeline(stage, box, signal) {
  const { path: here, query } = route();
  const filter = query.get("kind") ? { kind: query.get("kind") } : {};
  const link = (parameters) => `#/${here}?${new URLSearchParams(parameters)}`.replace(/\?$/, "");
  const [chips, list, foot] = [h("nav.chips", { "aria-label": "Kinds" }), h("ol.events"), h("div")];
  const [drawChips, drawFoot] = [memoizedRenderer(chips), memoizedRenderer(foot)];
  const read = (window) =>
    call("GET", boxPath(box, "/timeline"), { query: { limit: PAGE, ...filter, ...window }, signal });
  /** By process: the last cell of a command's row, which its exit fills in. */
  const outcomes = new Map();
  let hasEarlier = false;

  function rows(events) {
    const items = events.flatMap((event) => {
      const { action, process } = event.kind === "command" ? event.facts : {};
      if (action === "exit" && outcomes.get(process)) {
        fill(outcomes.get(process), outcome(event.facts));
        outcomes.delete(process);
        return [];
      }
      const end = h(".row.end", actions(event));
      if (action === "run") outcomes.set(process, end);
      return [row(event, end)];
    });
    return items.reverse();
  }
  function actions({ kind, at, facts }) {
    if (kind === "snapshot" && box.state !== "gone")
      return rollBackButton(box, { id: facts.snapshot, created_at: at }, "Roll back to here");
    const href = facts.recording && link({ ...filter, play: facts.recording, at });
    return href && h("a.button", { href, "aria-label": "Replay" }, icon("play"), h("span", "Replay"));
  }
  async function showEarlier() {
    const page = await read({ before: list.lastChild.value });
    hasEarlier = page.more;
    list.append(...rows(page.events));
    showTotals(page);
  }
  function showTotals({ kept, dropped }) {
    const chip = (label, kind) =>
      h("a", { href: link(kind ? { kind } : {}), "aria-current": kind === filter.kind ? "page" : null }, label);
    const kinds = [...new Set([...Object.keys(kept), ...Object.values(filter)])].sort();
    drawChips(kinds, () => [chip("All"), kinds.map((kind) => chip(kind, kind))]);
    const lost = Object.entries(dropped).map(([kind, count]) => `${count} ${kind}`);
    const isEmpty = !list.firstChild;
    drawFoot([lost, hasEarlier, isEmpty], () => [
      isEmpty &&
        notice("timeline", "Nothing yet", "Commands, file changes, input and connections appear as they happen."),
      hasEarlier && h(".row.more", button("Show earlier", showEarlier)),
      lost.length > 0 && h("p.aside", `No longer kept: ${lost.join(", ")}. The commonest kind loses its oldest first.`),
    ]);
  }
  async function follow() {
    const save = () => download(boxPath(box, "/timeline/export"), filter, `${box.name}-timeline.jsonl`);
    let page = await read({});
    let after = 0;
    hasEarlier = page.more;
    outcomes.clear();
    const exportButton = button("Export", save, { symbol: "download", kind: "shrinks" });
    fill(stage, h(".bar.spread", chips, exportButton), h(".scroller", fill(list), foot));
    while (!signal.aborted) {
      list.prepend(...rows(page.events));
      for (let removable = page.events.length; removable && list.childElementCount > MAX_ROWS; removable -= 1) {
        list.lastChild.remove();
        hasEarlier = true;
      }
      showTotals(page);
      if (page.deleted && !page.events.length) return;
      after = page.events.at(-1)?.seq ?? after;
      page = await read({ after, wait: WAIT_SECONDS });
    }
  }
  async function load() {
    try {
      if (query.get("play")) await player(stage, query.get("play"), link(filter), signal, Number(query.get("at")));
      else await follow();
    } catch (error) {
      if (!signal.aborted)
        fill(
          stage,
          errorNotice(error, () => void load()),
        );
    }
  }
  load();
}

function row({ seq, at, kind, by, text, facts }, end) {
  const date = new Date(at * 1000);
  const day = date.toDateString() !== new Date().toDateString() && { month: "short", day: "numeric" };
  const when = date.toLocaleString(undefined, { ...day, hour: "numeric", minute: "2-digit", second: "2-digit" });
  const isCode = facts.action === "run" || facts.input;
  const tone = facts.error || facts.allowed === false ? ".refused" : kind === "snapshot" ? ".landmark" : "";
  return h(
    `li${tone}`,
    { value: seq },
    h("time", { dateTime: date.toISOString() }, when),
    actor(by),
    h("span.symbol", { title: kind, role: "img", "aria-label": kind }, icon(SYMBOLS[kind] ?? "timeline")),
    h(isCode ? "code.what" : "span.what", sanitizeText(text)),
    end,
  );
}

function actor(by) {
  if (!by) return h("span.who");
  const name = ["owner", "agent", "no-auth"].includes(by.token) ? "" : sanitizeName(by.name || by.token);
  const title = `Token ${by.token}${by.door ? `, over ${by.door}` : ""}`;
  return h(`span.who.${by.type}`, { title }, h("b", by.type), name && ` ${name}`);
}

function outcome({ exit_code: code, timed_out: timedOut, out_of_memory: outOfMemory, error }) {
  const label =
    error?.replaceAll("_", " ") ?? (timedOut ? "timed out" : outOfMemory ? "out of memory" : `exit ${code}`);
  return h(`span.badge.${code === 0 ? "stopped" : "bad"}`, label);
}
