// A file's preview, as text or an image. Nothing in it can run: HTML and SVG are shown as their source.

import { request } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";

const MAX_TEXT_BYTES = 256 << 10;
const MAX_IMAGE_BYTES = 20 << 20;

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

async function text(blob) {
  const content = await blob.text();
  if (!content || content.includes("\0")) return h("p", content ? "This file is not text." : "This file is empty.");
  return h("pre.preview", { tabIndex: 0 }, content);
}
