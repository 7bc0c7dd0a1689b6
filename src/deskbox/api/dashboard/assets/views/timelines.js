// The list of all boxes' timelines, including those of deleted boxes.

import { call } from "../lib/api.js";
import { errorNotice, fill, h, notice, table } from "../lib/dom.js";
import { formatTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { boxLink, route } from "../lib/router.js";
import { timeline } from "../tabs/timeline.js";

export function timelines(main, signal) {
  const [about, stage, boxId] = [h(".about", h("h1", "Timelines")), h(".stage"), route().name];
  const deleted = () => h("span.badge.gone", "deleted");

  function row({ box_id: id, box: name, events, last_at: at, deleted: isGone }) {
    const href = isGone ? `#/timelines/${id}` : boxLink({ name }, "timeline");
    const link = h("a.name", { href }, icon("timeline"), h("span", name), isGone && deleted());
    return [link, formatTime(at), String(events)];
  }
  async function load() {
    try {
      const found = (await call("GET", "/v1/timelines", { signal })).timelines;
      const one = found.find((each) => each.box_id === boxId);
      if (one) {
        const title = h(".row", h("h1", one.box), one.deleted && deleted());
        fill(about, title, h("p", `Last used ${formatTime(one.last_at)}`));
        return timeline(stage, { id: one.box_id, name: one.box, state: one.deleted && "gone" }, signal);
      }
      fill(about, h("h1", "Timelines"), h("p", "Who did what, in deleted boxes too."));
      const empty = () => notice("timeline", "No timelines yet", "A box has one from its first use.");
      fill(stage, found.length ? h(".scroller", table(["Box", "Last event", "Events"], found.map(row))) : empty());
    } catch (error) {
      if (!signal.aborted) fill(stage, errorNotice(error, load));
    }
  }
  fill(main, h("header.top", about), stage);
  load();
}
