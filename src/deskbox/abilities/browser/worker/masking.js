// Runs before each page's own scripts. It changes only what would give automation away.
(() => {
  const pretend = (owner, name, value) => Object.defineProperty(owner, name, { get: () => value, configurable: true });
  if (navigator.webdriver) pretend(Navigator.prototype, "webdriver", false);
  for (const name of Object.getOwnPropertyNames(window)) {
    if (/^(\$?cdc_|__(webdriver|selenium|driver|nightmare|phantom))/.test(name)) delete window[name];
  }
  if (!navigator.languages.length) pretend(Navigator.prototype, "languages", Object.freeze(["en-US", "en"]));
  if (!navigator.plugins.length) {
    const pdf = { type: "application/pdf", suffixes: "pdf", description: "Portable Document Format" };
    pretend(Navigator.prototype, "plugins", [{ name: "PDF Viewer", filename: "internal-pdf-viewer", 0: pdf, length: 1 }]);
    pretend(Navigator.prototype, "mimeTypes", [pdf]);
  }
  // With no window to ask in, the browser denies this outright, which no fresh profile of a person's does.
  if (window.isSecureContext && window.Notification?.permission === "denied") pretend(Notification, "permission", "default");
})();
