// Returns the PDF that the page shows as a data URL, or null if it is over `limit` bytes.
// A page cannot fetch a local file, so `this` is then a file input that holds it.
async function (limit) {
  let size = 0;
  const count = (chunk, out) => ((size += chunk.length) > limit ? out.terminate() : out.enqueue(chunk));
  const source = this.files[0]?.stream() ?? (await fetch(location.href, { cache: "force-cache" })).body;
  const blob = await new Response(source.pipeThrough(new TransformStream({ transform: count }))).blob();
  if (size > limit) return null;
  const reader = new FileReader();
  await new Promise((done) => ((reader.onloadend = done), reader.readAsDataURL(blob)));
  return reader.result;
}
