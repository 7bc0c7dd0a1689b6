// Requests to the server, and the token that they carry.

export const BASE = new URL("../..", import.meta.url).href.replace(/\/$/, "");
export const PERSON = "The owner";
export const sessionEvents = new EventTarget();

// Not a cookie: those are shared with every port of this host, and so with what boxes serve.
const KEY = `deskbox.session ${BASE}`;

export function session() {
  return JSON.parse(localStorage.getItem(KEY));
}

export function saveSession(value) {
  if (value) localStorage.setItem(KEY, JSON.stringify(value));
  else localStorage.removeItem(KEY);
  sessionEvents.dispatchEvent(new Event("change"));
}

addEventListener("storage", ({ key }) => {
  if (key === KEY || key === null) sessionEvents.dispatchEvent(new Event("change"));
});

export function apiError(code, message) {
  return Object.assign(new Error(message), { code });
}

export function boxPath(box, rest = "") {
  return `/v1/boxes/${box.id}${rest}`;
}

function apiUrl(path, query = {}) {
  const search = String(new URLSearchParams(query));
  return BASE + path + (search && `?${search}`);
}

function networkError() {
  return apiError("server_unavailable", "The server did not answer. Is it running?");
}

function responseError(status, text, token) {
  if (status === 401) {
    if (token && token === session()?.token) saveSession(null);
    return apiError("unauthorized", "The server does not accept that token.");
  }
  try {
    const { code, detail } = JSON.parse(text);
    const lines = Array.isArray(detail) ? detail.map((item) => `${item.loc.at(-1)}: ${item.msg}.`) : [detail];
    return apiError(code, lines.join(" "));
  } catch {
    return apiError("server_unavailable", `The server answered ${status}.`);
  }
}

export async function request(method, path, { query, body, signal, token = session()?.token } = {}) {
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const options = { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" };
  const response = await fetch(apiUrl(path, query), options).catch((error) => {
    throw error.name === "AbortError" ? error : networkError();
  });
  if (!response.ok) throw responseError(response.status, await response.text(), token);
  return response;
}

export async function call(method, path, options) {
  const text = await (await request(method, path, options)).text();
  return text ? JSON.parse(text) : null;
}

/** Uploads a file. It uses XMLHttpRequest, since fetch does not report an upload's progress. */
export function upload(path, query, file, onProgress) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    const token = session()?.token;
    xhr.open("PUT", apiUrl(path, query));
    xhr.setRequestHeader("Authorization", `Bearer ${token}`);
    xhr.setRequestHeader("Content-Type", "application/octet-stream");
    xhr.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));
    xhr.onerror = () => reject(apiError("file_error", `${file.name} was not sent. It may be a folder, or too large.`));
    xhr.onload = () => (xhr.status < 300 ? resolve() : reject(responseError(xhr.status, xhr.responseText, token)));
    xhr.send(file);
  });
}

export async function download(path, query, name) {
  // A blob's URL is of our origin, so it gets a type that no browser will display.
  const blob = new Blob([await (await request("GET", path, { query })).blob()], { type: "application/octet-stream" });
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** Opens an authenticated WebSocket, which closes when `signal` aborts. */
export function connect(path, query, signal) {
  const token = new TextEncoder().encode(session()?.token);
  const encoded = btoa(String.fromCharCode(...token))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
  const socket = new WebSocket(apiUrl(path, query).replace(/^http/, "ws"), ["deskbox.v1", `deskbox.token.${encoded}`]);
  socket.binaryType = "arraybuffer";
  if (signal.aborted) socket.close();
  signal.addEventListener("abort", () => socket.close());
  return socket;
}

export function sendMessage(socket, message) {
  if (socket.readyState === WebSocket.OPEN)
    socket.send(ArrayBuffer.isView(message) ? message : JSON.stringify(message));
}

/** Returns a URL that is safe to frame or follow. It throws for one that would get our origin's privileges. */
export function requireCrossOrigin(url) {
  const { protocol, origin, href } = new URL(url);
  if (!/^https?:$/.test(protocol) || origin === location.origin)
    throw apiError("forbidden", "The server gave an unsafe link.");
  return href;
}
