// Building elements. A string is always a text node, so nothing from a box can become markup.

import { icon } from "./icons.js";

/** Creates an element: h("a.card", {href, onclick, "aria-label": …}, …children). The properties are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name.includes("-") || name === "list" || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Returns a function that renders again only when its key changes, so that focus and selection survive updates. */
export function memoizedRenderer(element) {
  let renderedKey;
  return (key, draw) => {
    if (renderedKey === (renderedKey = JSON.stringify(key))) return;
    const hadFocus = element.contains(document.activeElement);
    fill(element, draw());
    if (hadFocus) element.querySelector("[aria-current=page], button, a")?.focus();
  };
}

export function toast(text, kind = "info") {
  const note = h(`.toast.${kind}`, { onclick: () => note.remove() }, text);
  const container = document.getElementById("toasts");
  container.append(note);
  if (container.children.length > 3) container.firstChild.remove();
  setTimeout(() => note.remove(), kind === "error" ? 10000 : 4000);
}

export function showError(error) {
  if (error.name !== "AbortError") toast(error.message, "error");
}

/** A button that is busy until its action ends, and reports a failure. `bare` shows only the icon. */
export function button(label, action, { symbol, kind, bare } = {}) {
  const properties = { type: "button", title: bare ? label : null, "aria-label": label, onclick: run };
  const element = h("button.button", properties, symbol && icon(symbol), !bare && h("span", label));
  element.classList.add(...[kind, bare && "bare"].filter(Boolean));
  async function run() {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      showError(error);
    } finally {
      element.ariaBusy = null;
    }
  }
  return element;
}

export function externalLink(label, href) {
  return h("a.button", { href, target: "_blank", rel: "noopener noreferrer" }, icon("outside"), h("span", label));
}

/** Renders the parts of a text between backticks as code, as the server's messages intend. */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

/** An empty state: an icon, a title, a text and some actions. */
export function notice(symbol, title, text, ...actions) {
  return h(".notice", h(".emblem", icon(symbol)), h("h2", title), text && h("p", withCode(text)), h(".row", actions));
}

export function spinner(text) {
  return h(".notice", { role: "status" }, h(".spinner"), h("p", text));
}

export function errorNotice(error, retry) {
  const title = error.code === "missing_program" ? "Something needs installing" : "That did not work";
  return notice("warning", title, error.message, retry && button("Try again", retry, { symbol: "reload" }));
}

export function table(headings, rows) {
  const headCells = headings.map((heading) => h("th", { scope: "col" }, heading));
  const toCell = (cell) => h("td", cell);
  const bodyRows = rows.map((cells) => h("tr", cells.map(toCell)));
  return h("table", h("thead", h("tr", headCells)), h("tbody", bodyRows));
}

export async function copy(text) {
  if (!navigator.clipboard) throw new Error("The clipboard needs HTTPS. Select the text and copy it yourself.");
  await navigator.clipboard.writeText(text);
  toast("Copied.");
}

export function copyable(text) {
  const copyButton = button("Copy", () => copy(text), { symbol: "copy", bare: true });
  return h(".copyable", h("code", text), copyButton);
}
