// Preloaded into Playwright's driver, whose timeouts cannot be paused through its API. A timer that ran while the box
// was frozen starts over. clock.py describes the file.
const fs = require("node:fs");

const fd = fs.openSync(process.env.BOX_CLOCK);
const buffer = Buffer.alloc(8);
const systemSetTimeout = setTimeout;

function readClock() {
  fs.readSync(fd, buffer, 0, buffer.length, 0);
  return buffer.readDoubleLE();
}

globalThis.setTimeout = (callback, delay, ...args) => {
  let seen = readClock();
  const timer = systemSetTimeout(() => {
    const before = seen;
    seen = readClock();
    if (seen < 0 || seen !== before) timer.refresh();
    else callback(...args);
  }, delay);
  return timer;
};
