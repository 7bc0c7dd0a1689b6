// Each look is taken in one go, so that it cannot be half of one chat and half of the next.
([markers, verb, args]) => {
  const LONGEST = 60000;
  const isShown = (node) => node.checkVisibility({ visibilityProperty: true });
  const all = (marker) => [...document.querySelectorAll(markers[marker])];
  const shown = (marker) => all(marker).find(isShown);
  const part = (node, marker) =>
    markers[marker] && (node.matches(markers[marker]) ? node : node.querySelector(markers[marker]));

  // innerText would drop the emoji that are drawn as pictures.
  const spell = (node) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.nodeName === "TEXTAREA") return node.value;
    if (node.nodeName === "IMG") return node.alt;
    const isBlock = (each) => ["P", "DIV", "LI"].includes(each?.nodeName);
    if (node.nodeName === "BR") return node.nextSibling || !isBlock(node.parentNode) ? "\n" : "";
    const children = [...node.childNodes].filter((child) => child.nodeType !== Node.COMMENT_NODE);
    const gap = (at) => (at && (isBlock(children[at]) || isBlock(children[at - 1])) ? "\n" : "");
    return children.map((child, at) => gap(at) + spell(child)).join("");
  };
  const text = (node, most = 1000) => (node ? spell(node).trim().slice(0, most).toWellFormed() : "");

  // The attribute that the marker names last, on the node, inside it or around it.
  const attribute = (node, marker) => {
    if (!markers[marker]) return "";
    const name = [...markers[marker].matchAll(/\[\s*([\w-]+)/g)].at(-1)?.[1];
    const holder = part(node, marker) ?? node.closest(markers[marker]);
    return (holder?.getAttribute(name) ?? "").slice(0, 1000).toWellFormed();
  };

  const list = () => {
    const scroller = shown("list");
    if (!scroller) return null;
    const box = scroller.getBoundingClientRect();
    const rows = all("chat").map((row) => ({
      top: row.getBoundingClientRect().top - box.top + scroller.scrollTop,
      height: row.getBoundingClientRect().height,
      link: attribute(row, "chat_link"),
      name: text(part(row, "chat_name")),
      preview: text(part(row, "chat_preview")),
      time: text(part(row, "chat_time")),
      unread: !!part(row, "chat_unread"),
    }));
    return {
      // A virtual list uses its rows again, so their order in the document means nothing.
      rows: rows.filter((row) => row.height).sort((one, other) => one.top - other.top),
      top: box.top,
      at: scroller.scrollTop,
      view: scroller.clientHeight,
      length: scroller.scrollHeight,
      middle: [box.left + box.width / 2, (box.top + Math.min(box.bottom, innerHeight)) / 2],
      is_loading: !!shown("list_loading"),
      is_empty: !!shown("no_chats"),
    };
  };

  const heading = () => {
    const compose = shown("compose");
    return { path: location.pathname, title: text(shown("title")), composed: compose ? spell(compose) : null };
  };

  const pane = () => {
    const messages = [];
    let day = "";
    for (const node of document.querySelectorAll([markers.message, markers.day].filter(Boolean).join())) {
      if (!node.matches(markers.message)) day = text(node);
      else if (!node.parentElement.closest(markers.message))
        messages.push({
          id: attribute(node, "message_id"),
          about: attribute(node, "message_about"),
          text: text(part(node, "message_text"), LONGEST),
          is_known: !!(part(node, "message_text") || part(node, "message_media")),
          sender: text(part(node, "message_sender")),
          time: text(part(node, "message_time")) || text(part(node, "message_age")),
          day,
          is_outgoing: !!part(node, "message_outgoing"),
          state: ["failed", "pending", "sent"].find((state) => part(node, `message_${state}`)) ?? "",
        });
    }
    const history = shown("history");
    return {
      ...heading(),
      messages,
      is_loading: !!shown("history_loading"),
      is_empty: !!shown("no_messages"),
      is_blank: !!history && !text(history),
      scrolls: !!history && history.scrollHeight > history.clientHeight,
    };
  };

  // The chat can change after our last look. This looks again within the very event that sends.
  const guard = (expected) => {
    const watch = { blocked: false, ending: new AbortController() };
    const check = (event) => {
      if (Object.entries(heading()).every(([name, value]) => value === expected[name])) return watch.ending.abort();
      watch.blocked = true;
      event.preventDefault();
      event.stopImmediatePropagation();
    };
    addEventListener(expected.event, check, { capture: true, signal: watch.ending.signal });
    setTimeout(() => watch.ending.abort(), expected.seconds * 1000);
    return watch;
  };

  return { list, heading, pane, guard }[verb](args);
}
