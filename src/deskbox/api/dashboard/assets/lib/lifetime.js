// Work that ends with its view. Every view gets an AbortSignal.

/** Gives a function that ends what its last call began, and returns a signal for what comes next. */
export function succession(parent) {
  let current;
  parent?.addEventListener("abort", () => current?.abort());
  return () => {
    current?.abort();
    current = new AbortController();
    if (parent?.aborted) current.abort();
    return current.signal;
  };
}

/** Runs now and then every so often, but never twice at once or while the page is hidden. */
export function poll(milliseconds, signal, work) {
  let isBusy = false;
  async function turn() {
    if (isBusy || document.hidden || signal.aborted) return;
    isBusy = true;
    await work().catch(() => {}); // the next turn tries again, and the page says when the server is away
    isBusy = false;
  }
  const timer = setInterval(turn, milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", turn, { signal });
  turn();
}

export function onResize(element, signal, work) {
  const observer = new ResizeObserver(work);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
