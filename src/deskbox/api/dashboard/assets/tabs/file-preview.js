// A look at a file, as text or as pixels. Nothing in it can run: HTML and SVG are shown as their source.

import { request } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";

const MOST_TEXT = 256 << 10;
const LARGEST_PICTURE = 20 << 20;

export async function preview(route, path, name, size, save) {
  const isPicture = /\.(png|jpe?g|gif|webp|avif)$/i.test(name) && size <= LARGEST_PICTURE;
  const [start, isWhole] = await firstBytes(
    await request("GET", route, { query: { path } }),
    isPicture ? LARGEST_PICTURE : MOST_TEXT,
  );
  const content = (isPicture && (await picture(start))) || (await text(start.slice(0, MOST_TEXT)));
  dialog(name, [content, !isWhole && h("small", "This is only its start.")], { action: "Download", submit: save });
}

/** The size that a box gave may be false, so the reading is bounded too. */
async function firstBytes(response, most) {
  const [reader, chunks] = [response.body.getReader(), []];
  for (let count = 0; count <= most; count += chunks.at(-1).length) {
    const { done, value } = await reader.read();
    if (done) return [new Blob(chunks), true];
    chunks.push(value);
  }
  await reader.cancel();
  return [new Blob(chunks), false];
}

async function picture(blob) {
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
