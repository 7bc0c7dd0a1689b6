// The list of terminal recordings: one box's, or with no box all of them.

import { call, download } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { button, errorNotice, fill, h, notice, table } from "../lib/dom.js";
import { formatBytes, formatTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { route } from "../lib/router.js";
import { player } from "./player.js";

export function recordings(stage, box, signal) {
  const [here, playing] = [`#/${route().path}`, route().query.get("play")];

  function row(recording) {
    const path = `/v1/recordings/${recording.id}`;
    const title = box ? recording.terminal : `${recording.box} / ${recording.terminal}`;
    const submit = () => call("DELETE", path).then(load);
    const remove = () =>
      void dialog("Delete this recording?", h("p", "It is deleted for good."), {
        action: "Delete",
        kind: "danger",
        submit,
      });
    const save = () => download(path, {}, `${recording.box}-${recording.terminal}.cast`);
    return [
      h(
        "a.name",
        { href: `${here}?play=${recording.id}`, "aria-label": `Play ${title}` },
        icon("play"),
        h("span", title),
      ),
      formatTime(recording.started_at),
      formatBytes(recording.bytes),
      h(
        ".row.end",
        button("Download", save, { symbol: "download", bare: true }),
        button("Delete", remove, { symbol: "trash", bare: true }),
      ),
    ];
  }
  async function load() {
    try {
      if (playing) return await player(stage, playing, here, signal);
      const found = (await call("GET", "/v1/recordings", { signal })).recordings.filter(
        (each) => !box || each.box_id === box.id,
      );
      const empty = () =>
        notice("recordings", "No recordings yet", "What a terminal shows is recorded, to be played back here.");
      fill(
        stage,
        found.length ? h(".scroller", table(["Terminal", "Started", "Size", ""], found.reverse().map(row))) : empty(),
      );
    } catch (error) {
      if (!signal.aborted) fill(stage, errorNotice(error, load));
    }
  }
  load();
}
