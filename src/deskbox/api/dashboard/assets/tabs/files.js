// A box's folders, with upload and download.

import { boxPath, call, download, upload } from "../lib/api.js";
import { dialog, prompt } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, notice, showError, table, toast } from "../lib/dom.js";
import { formatBytes, formatTime, sanitizeName } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { boxLink, route } from "../lib/router.js";
import { preview } from "./file-preview.js";

const PAGE = 1000;

export function files(stage, box, signal) {
  const folder = route().query.get("path") || box.workspace;
  const api = (rest) => boxPath(box, `/files/${rest}`);
  const within = (name) => `${folder.replace(/\/$/, "")}/${name}`;
  const [list, progress] = [h(".scroller.files"), h("div")];
  let limit = PAGE;

  async function load() {
    try {
      const { entries, total } = await call("GET", api("list"), { query: { path: folder, limit }, signal });
      entries.sort((a, b) => (b.type === "dir") - (a.type === "dir"));
      const more =
        total > limit &&
        h(
          ".row.more",
          `${limit} of ${total}`,
          button("Show more", () => ((limit += PAGE), load())),
        );
      const empty = () => notice("files", "This folder is empty", "Drop files here to upload them.");
      fill(list, total ? table(["Name", "Size", "Modified", ""], entries.map(row)) : empty(), more);
    } catch (error) {
      fill(list, errorNotice(error, load));
    }
  }

  function row(entry) {
    const [path, name, isFolder] = [within(entry.name), sanitizeName(entry.name), entry.type === "dir"];
    const save = () => download(api("download"), { path }, isFolder ? `${name}.tar` : name);
    const label = [
      icon(isFolder ? "files" : "file"),
      h("span", name),
      entry.link && h("small", `→ ${sanitizeName(entry.link)}`),
    ];
    const showPreview = () => preview(api("download"), path, name, entry.size, save).catch(showError);
    async function submit() {
      await call("DELETE", api("delete"), { query: { path, recursive: isFolder } });
      await load();
    }
    const warning =
      isFolder && !entry.link ? "The folder and all that is in it are deleted for good." : "It is deleted for good.";
    const remove = () => void dialog(`Delete ${name}?`, h("p", warning), { action: "Delete", kind: "danger", submit });
    return [
      isFolder
        ? h("a.name", { href: boxLink(box, "files", { path }) }, label)
        : h("button.name", { onclick: showPreview }, label),
      isFolder ? "" : formatBytes(entry.size),
      formatTime(entry.modified),
      h(
        ".row.end",
        button(`Download ${name}`, save, { symbol: "download", bare: true }),
        button(`Delete ${name}`, remove, { symbol: "trash", bare: true }),
      ),
    ];
  }

  async function send(chosen) {
    for (const file of chosen) {
      const [query, meter] = [{ path: within(file.name) }, h("progress")];
      const exists = await call("GET", api("stat"), { query }).catch(() => null);
      if (
        exists &&
        !(await dialog(`Replace ${file.name}?`, h("p", "This folder has one of that name."), {
          action: "Replace",
          kind: "danger",
        }))
      )
        continue;
      const line = progress.appendChild(h(".banner.plain", h("p", `Uploading ${file.name}`), meter));
      await upload(api("upload"), query, file, (fraction) => (meter.value = fraction)).then(
        () => toast(`Uploaded ${file.name}.`),
        showError,
      );
      line.remove();
    }
    await load();
  }

  function onchange() {
    send([...chooser.files]);
    chooser.value = ""; // so that the same file can be chosen again
  }
  const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const createFolder = (name) => call("POST", api("mkdir"), { body: { path: within(name) } }).then(load);
  const bar = h(
    ".bar",
    breadcrumbs(box, folder),
    chooser,
    button("Refresh", load, { symbol: "reload", bare: true }),
    button("New folder", () => void prompt("New folder", "Name", "Create", createFolder), {
      symbol: "plus",
      bare: true,
    }),
    button("Upload", () => chooser.click(), { symbol: "upload" }),
  );
  acceptDrops(list, send);
  fill(stage, bar, progress, list);
  bar.firstChild.scrollLeft = bar.firstChild.scrollWidth;
  load();
}

function breadcrumbs(box, folder) {
  const parts = folder.split("/").filter(Boolean);
  const link = (label, depth) =>
    h("a", { href: boxLink(box, "files", { path: `/${parts.slice(0, depth).join("/")}` }) }, label);
  const folders = parts.map((part, index) => ["/", link(sanitizeName(part), index + 1)]);
  return h("nav.crumbs", { "aria-label": "Folder" }, link(box.name, 0), folders);
}

function acceptDrops(element, send) {
  element.ondragover = (event) => {
    event.preventDefault();
    element.classList.add("dropping");
  };
  element.ondragleave = () => element.classList.remove("dropping");
  element.ondrop = (event) => {
    event.preventDefault();
    element.classList.remove("dropping");
    send([...event.dataTransfer.files]);
  };
}
