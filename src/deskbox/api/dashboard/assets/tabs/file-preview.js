// A file's preview, as text or an image. Nothing in it can run: HTML and SVG are shown as their source.

import { request } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { fill, h } from "../lib/dom.js";

const MAX_TEXT_BYTES = 256 << 10;
const MAX_IMAGE_BYTES = 20 << 20;
const BYTE_ORDER_MARKS = { "255,254": "utf-16le", "254,255": "utf-16be" };
const ENCODINGS = [
  ...["utf-8", "utf-16le", "utf-16be"],
  ...[1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257, 1258].map((number) => `windows-${number}`),
  ...["iso-8859-2", "iso-8859-15", "koi8-r", "shift_jis", "euc-jp", "gb18030", "big5", "euc-kr"],
];

export async function preview(route, path, name, size, save) {
  const isImage = /\.(png|jpe?g|gif|webp|avif)$/i.test(name) && size <= MAX_IMAGE_BYTES;
  const response = await request("GET", route, { query: { path } });
  const [start, isWhole] = await firstBytes(response, isImage ? MAX_IMAGE_BYTES : MAX_TEXT_BYTES);
  const content = (isImage && (await renderImage(start))) || (await text(start.slice(0, MAX_TEXT_BYTES)));
  dialog(name, [content, !isWhole && h("small", "This is only its start.")], { action: "Download", submit: save });
}

/** Reads a response up to a limit, since the size that a box reported may be false. */
async function firstBytes(response, limit) {
  const [reader, chunks] = [response.body.getReader(), []];
  for (let count = 0; count <= limit; count += chunks.at(-1).length) {
    const { done, value } = await reader.read();
    if (done) return [new Blob(chunks), true];
    chunks.push(value);
  }
  await reader.cancel();
  return [new Blob(chunks), false];
}

async function renderImage(blob) {
  const bitmap = await createImageBitmap(blob).catch(() => null);
  const canvas = bitmap && h("canvas.preview", { width: bitmap.width, height: bitmap.height });
  canvas?.getContext("2d").drawImage(bitmap, 0, 0);
  return canvas;
}

/** Shows text in the encoding that its byte order mark names, or else UTF-8, with a choice of others. */
async function text(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  if (!bytes.length) return h("p", "This file is empty.");
  const shown = h("div");
  function show() {
    const content = new TextDecoder(choice.value).decode(bytes);
    fill(shown, content.includes("\0") ? h("p", "This file is not text.") : h("pre.preview", { tabIndex: 0 }, content));
  }
  const options = ENCODINGS.map((name) => h("option", name));
  const choice = h("select", { "aria-label": "Encoding", onchange: show }, options);
  choice.value = BYTE_ORDER_MARKS[bytes.slice(0, 2).join()] ?? "utf-8";
  show();
  return [shown, choice];
}
