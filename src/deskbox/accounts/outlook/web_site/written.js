// An editor's text as it was typed. innerText would count an empty line twice.
(editor) => {
  const lines = [];
  let line = null;
  const endLine = () => {
    if (line !== null) lines.push(line);
    line = null;
  };
  const walk = (node) => {
    if (node.nodeType === Node.TEXT_NODE) {
      if (node.data) line = (line ?? "") + node.data;
    } else if (node.nodeName === "BR") {
      line ??= "";
      endLine();
    } else if (node.nodeType === Node.ELEMENT_NODE) {
      const isBlock = !getComputedStyle(node).display.startsWith("inline");
      if (isBlock) endLine();
      node.childNodes.forEach(walk);
      if (isBlock) endLine();
    }
  };
  walk(editor);
  return lines.join("\n");
};
