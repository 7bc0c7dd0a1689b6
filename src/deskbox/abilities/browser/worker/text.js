// What an element shows as text. innerText alone leaves out shadow trees.
(top) => {
  const mixed = new Set();
  const mark = (root) => {
    for (const element of [root, ...root.querySelectorAll("*")]) {
      if (!element.shadowRoot && element.localName !== "slot") continue;
      for (let above = element; above; above = above.parentElement) mixed.add(above);
      if (element.shadowRoot) mark(element.shadowRoot);
    }
  };
  const text = (node) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data.replace(/\s+/g, " ");
    const display = node.nodeType === Node.ELEMENT_NODE ? getComputedStyle(node).display : "none";
    if (display === "none") return "";
    const parts = () => (node.assignedNodes?.().length ? node.assignedNodes() : [...(node.shadowRoot ?? node).childNodes]);
    const inside = mixed.has(node) ? parts().map(text).join("") : (node.innerText ?? "");
    return /^(inline|contents)/.test(display) && node.localName !== "br" ? inside : `\n${inside}\n`;
  };
  top ??= document.body ?? document.documentElement;
  if (!top || !innerWidth) return ""; // a hidden frame
  mark(top);
  return text(top).slice(0, 20_000_000);
}
