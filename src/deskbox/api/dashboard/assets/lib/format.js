// Formatting sizes, times and untrusted text for display.

export function formatBytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
  const value = count / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function formatTime(seconds) {
  return new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function formatDuration(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

export function splitList(text) {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** A name with its control characters made visible: one of them could show "gpj.exe" as "exe.jpg". */
export function sanitizeName(name) {
  return name.replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\ufffd");
}

/** A message with its control and zero-width characters made visible, as they could smuggle out a secret. */
export function sanitizeText(text) {
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\u2060-\u2064\u{e0000}-\u{e01ef}]/gu, "\ufffd");
}
