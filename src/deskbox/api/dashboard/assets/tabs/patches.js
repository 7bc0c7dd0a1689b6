// Changed paths, each of which opens on its patch.

import { h } from "../lib/dom.js";
import { sanitizeName, sanitizeText } from "../lib/format.js";

export const CONFLICT = "It also changed on this machine";
const LINE_CLASSES = { "+": ".added", "-": ".deleted", "@": ".hunk" };
const BINARY = /(?<=\n)GIT binary patch\nliteral (\d+)\n[^]*?\n\nliteral (\d+)\n[^]*?\n\n/g;
const LINES_PER_PAGE = 2000;
const MAX_EXPANDED = 8;
const MAX_EXPANDED_CHARS = 4000;

/** `lead` gives what goes before a change's path, and `unfold` the link that lists a folded folder. */
export function changeList(changes, { lead = () => null, shorten = (path) => path, unfold } = {}) {
  let opened = 0;
  function item(change) {
    const name = sanitizeName(shorten(change.path)) + (change.kind === "folder" ? "/" : "");
    const heading = [h(`span.badge.${change.change}`, change.change), h("code", name), remarks(change, shorten)];
    if (!change.patch) {
      const why = change.folded
        ? [h("small", counts(change.folded)), h("a", { href: unfold(change.path) }, "List them")]
        : change.kind !== "folder" && h("small", `No patch: ${change.no_patch}.`);
      return h("li", lead(change), h(".heading", heading, why));
    }
    const details = h("details", h("summary.heading", heading));
    details.ontoggle = () => details.childElementCount > 1 || details.append(patch(change.patch));
    details.open = change.patch.length < MAX_EXPANDED_CHARS && (opened += 1) <= MAX_EXPANDED;
    return h("li", lead(change), details);
  }
  return h("ul.changes", changes.map(item));
}

/** What a page of changes does not show, and the link to the next one. */
export function pageNotes({ notes, cursor, stale, left_out: leftOut = [] }, linkTo) {
  return [
    cursor && h("p.aside", "There are more changes. ", h("a", { href: linkTo({ cursor }) }, "Next page")),
    stale && h("p.aside", "The earlier pages have changed. ", h("a", { href: linkTo({}) }, "Start again")),
    notes.map((note) => h("p.aside", sanitizeName(capitalized(note)))),
    leftOut.length > 0 && h("p.aside", `Not compared: ${sanitizeName(leftOut.join("; "))}.`),
  ];
}

export function capitalized(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}`;
}

function remarks(change, shorten) {
  return [
    change.renamed_from && h("small", `Renamed from ${sanitizeName(shorten(change.renamed_from))}`),
    change.git.map((phrase) => h("p", `${sanitizeName(capitalized(phrase))}.`)),
    change.changed_on_host && h("p.complaint", `${CONFLICT}.`),
    change.hazard && h("p.caution", `${capitalized(change.hazard)}.`),
  ];
}

function counts(fold) {
  const files = ["added", "modified", "deleted"].filter((verb) => fold[verb]).map((verb) => `${fold[verb]} ${verb}`);
  const hazards = fold.hazards ? [`${fold.hazards} that a build would run`] : [];
  return `${[capitalized(fold.reason), ...files, ...hazards].join(", ")}.`;
}

function patch(text) {
  const all = text.replace(BINARY, "Binary content: $2 bytes before, $1 now\n").replace(/\n$/, "").split("\n");
  const body = all.findIndex((line) => line.startsWith("@@"));
  // Of the header, only the modes say anything that the heading does not.
  const lines = all.filter((line, index) => (body >= 0 && index >= body) || /^(old|new|deleted|Binary) /.test(line));
  const element = h("pre.patch");
  (function showFrom(start) {
    const end = start + LINES_PER_PAGE;
    for (const line of lines.slice(start, end))
      element.append(
        h(`span${LINE_CLASSES[line[0]] ?? (line[0] === " " ? "" : ".hunk")}`, sanitizeText(line.replace(/\r$/, "␍"))),
      );
    const onclick = ({ target }) => (target.remove(), showFrom(end));
    if (end < lines.length) element.append(h("button.button", { onclick }, `${lines.length - end} more lines`));
  })(0);
  return element;
}
