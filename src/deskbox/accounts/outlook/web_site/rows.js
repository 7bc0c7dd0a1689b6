// The rows that a virtual list has drawn, all at one instant.
(rows, markers) =>
  rows.map((row) => {
    const { left, top, width, height } = row.getBoundingClientRect();
    const x = left + width / 2;
    const y = top + height / 2;
    return {
      x,
      y,
      id: row.getAttribute(markers.row_id.slice(1, -1)) ?? "",
      is_in_view: row.contains(document.elementFromPoint(x, y)),
      is_stale: !row.isConnected,
      unread: row.matches(markers.row_unread),
      selected: row.matches(markers.selected),
      fields: [...row.querySelectorAll(markers.row_field)].slice(0, 40).map((field) => ({
        text: field.textContent.slice(0, 2000),
        title: field.title.slice(0, 2000),
      })),
    };
  });
