// xterm.js and noVNC, which are loaded on first use and are absent from an install that could not fetch them.

import { apiError } from "./api.js";
import { h } from "./dom.js";

const NONCE = document.querySelector("link[nonce]").nonce;
let stylesheetLoaded;

function load(name, path) {
  return import(`../vendor/${path}`).catch(() => {
    const advice =
      "Deskbox fetches it from the npm registry. Run `make start` or `make install` again, and reload this page.";
    throw apiError("missing_program", `This view needs ${name}, which did not load. ${advice}`);
  });
}

export async function loadVnc() {
  return (await load("noVNC", "novnc/core/rfb.js")).default;
}

/**
 * xterm.js writes style sheets and style attributes, and ignores its own `documentOverride` for some. This lets
 * elements that a script of ours makes have them, so that the policy need not allow inline styles.
 */
function createStyled(tag) {
  const element = Document.prototype.createElement.call(document, tag);
  if (tag === "style") element.nonce = NONCE;
  if (tag === "span") element.setAttribute = setThroughStyleObject;
  return element;
}

function setThroughStyleObject(name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

// Dark in both themes, as programs choose their colours for that.
const COLOURS = {
  background: "#0e1316",
  foreground: "#d9e2e5",
  cursor: "#3fd0b5",
  selectionBackground: "#2c5a56",
  black: "#263035",
  red: "#f27878",
  green: "#6fd394",
  yellow: "#eac66b",
  blue: "#72b0f5",
  magenta: "#cf9bf0",
  cyan: "#55cfd2",
  white: "#c9d3d7",
  brightBlack: "#718289",
  brightRed: "#ff9a9a",
  brightGreen: "#95e8b3",
  brightYellow: "#f7dc95",
  brightBlue: "#9ccaff",
  brightMagenta: "#e2bbfa",
  brightCyan: "#86e5e7",
  brightWhite: "#ffffff",
};

/** A terminal in `parent`, which is disposed of with `signal`. `fit()` sizes it to the parent. */
export async function openTerminal(parent, signal, options = {}) {
  const [{ Terminal }, { FitAddon }] = await Promise.all([
    load("xterm.js", "xterm/lib/xterm.mjs"),
    load("xterm.js", "xterm-fit/lib/addon-fit.mjs"),
  ]);
  await (stylesheetLoaded ??= new Promise((done) => {
    const href = new URL("../vendor/xterm/css/xterm.css", import.meta.url);
    document.head.prepend(h("link", { rel: "stylesheet", href, onload: done, onerror: done }));
  }));
  signal.throwIfAborted();
  document.createElement = createStyled;
  const terminal = new Terminal({
    fontFamily: getComputedStyle(document.body).getPropertyValue("--mono"),
    fontSize: innerWidth < 700 ? 12 : 13,
    lineHeight: 1.2,
    scrollback: 5000,
    theme: COLOURS,
    linkHandler: { activate() {} }, // a box could put any address behind any words
    ...options,
  });
  const fitter = new FitAddon();
  terminal.loadAddon(fitter);
  terminal.open(parent);
  signal.addEventListener("abort", () => terminal.dispose());
  return { terminal, fit: () => fitter.fit() };
}
