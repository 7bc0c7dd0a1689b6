// Work that ends with its view. Every view gets an AbortSignal.

/** Returns a function that creates an AbortSignal, and aborts the one from its previous call. */
export function signalSequence(parent) {
  let current;
  parent?.addEventListener("abort", () => current?.abort());
  return () => {
    current?.abort();
    current = new AbortController();
    if (parent?.aborted) current.abort();
    return current.signal;
  };
}

/** Runs `work` now and at an interval, but never twice at once or while the page is hidden. */
export function poll(milliseconds, signal, work) {
  let isBusy = false;
  async function tick() {
    if (isBusy || document.hidden || signal.aborted) return;
    isBusy = true;
    await work().catch(() => {}); // the next tick retries, and the page says when the server is offline
    isBusy = false;
  }
  const timer = setInterval(tick, milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", tick, { signal });
  tick();
}

export function onResize(element, signal, work) {
  const observer = new ResizeObserver(work);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
