// Changed paths, each of which opens on its patch.

import { h } from "../lib/dom.js";
import { sanitizeName, sanitizeText } from "../lib/format.js";

const LINE_CLASSES = { "+": ".added", "-": ".deleted", "@": ".hunk" };
const LINES_PER_PAGE = 2000;
const MAX_EXPANDED = 8;
const MAX_EXPANDED_CHARS = 4000;

/** `lead` and `remarks` give what goes before and below a change's path. */
export function changeList(changes, { lead = () => null, remarks = () => null, shorten = (path) => path } = {}) {
  let opened = 0;
  function item(change) {
    const name = sanitizeName(shorten(change.path)) + (change.kind === "folder" ? "/" : "");
    const heading = [h(`span.badge.${change.change}`, change.change), h("code", name), remarks(change)];
    if (!change.patch) {
      const why = change.kind !== "folder" && h("small", "No patch: it is not text, or too large.");
      return h("li", lead(change), h(".heading", heading, why));
    }
    const details = h("details", h("summary.heading", heading));
    details.ontoggle = () => details.childElementCount > 1 || details.append(patch(change.patch));
    details.open = change.patch.length < MAX_EXPANDED_CHARS && (opened += 1) <= MAX_EXPANDED;
    return h("li", lead(change), details);
  }
  return h("ul.changes", changes.map(item));
}

function patch(text) {
  const all = text.replace(/\n$/, "").split("\n");
  const body = all.findIndex((line) => line.startsWith("@@"));
  // Of the header, only the modes say anything that the heading does not.
  const lines = all.filter((line, index) => (body >= 0 && index >= body) || /^(old|new|deleted) /.test(line));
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
