// Line icons on a grid of 24.

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";
const PATHS = {
  back: "M19 12H5m6-6-6 6 6 6",
  box: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  browser: `${RING}M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18`,
  changes: "M12 4v10M7 9h10M7 19h10",
  chat: "M4 5h16v11h-9l-4 4v-4H4z",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  desktop: "M3 5h18v11H3zM8 20h8M12 16v4",
  download: "M12 4v11m-5-4 5 5 5-5M5 20h14",
  enter: "M19 5v9H5m5-5-5 5 5 5",
  expand: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  files: "M3 6h6l2 2h10v11H3z",
  fork: "M12 21v-8L6 7M12 13l6-6M5 11V6h5M19 11V6h-5",
  forward: "M5 12h14m-6-6 6 6-6 6",
  grid: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  help: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  home: "M4 11l8-7 8 7v9H4z",
  key: "M8 11a4 4 0 1 0 0 8 4 4 0 0 0 0-8M11 12l9-8M16 8l3 3",
  keyboard: "M3 6h18v12H3zM7 10h.1M12 10h.1M17 10h.1M8 14h8",
  leave: "M10 4H5v16h5M10 12h10m-4-4 4 4-4 4",
  link: "M9 15l6-6M11 6l1-1a4.9 4.9 0 0 1 7 7l-1 1M13 18l-1 1a4.9 4.9 0 0 1-7-7l1-1",
  network: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6z",
  outside: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
  pause: "M8 5v14M16 5v14",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M5 20c1-6 13-6 14 0",
  phone: "M7 3h10v18H7zM11 18h2",
  play: "M7 5l12 7-12 7z",
  plus: "M12 5v14M5 12h14",
  ports: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  power: "M12 3v9M7 6.5a8 8 0 1 0 10 0",
  recordings: `${RING}M10 9l5 3-5 3z`,
  reload: "M19.5 14A8 8 0 1 1 19 8M20 3v5h-5",
  snapshot: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6",
  stop: "M6 6h12v12H6z",
  terminal: "M5 7l5 5-5 5M13 17h6",
  theme: `${RING}v18M12 8h7M12 12h9M12 16h7`,
  timeline: `${RING}M12 7v5l3 2`,
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  undo: "M9 5 4 10l5 5M4 10h10a5 5 0 0 1 0 10h-2",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  vscode: "M8 7l-5 5 5 5M16 7l5 5-5 5M13 5l-2 14",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.1",
};

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
}
