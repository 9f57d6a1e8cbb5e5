// The only ways in which data enters the page. All of them make text nodes, and never markup.

import { visible } from "./text.js";

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

// Leaves an unchanged text alone, which keeps the user's selection and spares a layout.
export function setText(node, text) {
  const shown = visible(String(text));
  if (node.textContent !== shown) node.textContent = shown;
}

// For a text that may be cut off: the whole of it is the tooltip.
export function setLongText(node, text) {
  setText(node, text);
  node.title = node.textContent;
}

export function setNote(node, text) {
  setText(node, text ?? "");
  node.hidden = !text;
}

export function setStatus(node, tone, text) {
  node.dataset.tone = tone;
  setText(node, text);
}

export function meter() {
  return element("span", "meter", element("i"));
}

export function setMeter(node, share) {
  node.hidden = !Number.isFinite(share);
  node.classList.toggle("high", share >= 0.9);
  node.firstChild.style.width = `${Math.min(share || 0, 1) * 100}%`;
}

// Returns a function that makes `parent` show one child for each item, in order. A child lasts as
// long as its key does, and so do focus and selection in it. `create` returns `{node, update}`.
export function keyedList(parent, keyOf, create) {
  let views = new Map();
  return (items) => {
    const before = views;
    views = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? create(item)]));
    for (const [key, { node }] of before) if (!views.has(key)) node.remove();
    let next = parent.firstChild;
    for (const { node } of views.values()) {
      if (node === next) next = next.nextSibling;
      else parent.insertBefore(node, next);
    }
    items.forEach((item, index) => views.get(keyOf(item)).update?.(item, index));
  };
}

// The index to which a key moves the choice in a list, or undefined for any other key.
export function movedIndex(event, index, count, pageSize) {
  if (event.altKey || event.ctrlKey || event.metaKey || count === 0) return undefined;
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: pageSize, PageUp: -pageSize };
  const target = { Home: 0, End: count - 1 }[event.key] ?? index + step[event.key];
  return Number.isNaN(target) ? undefined : Math.max(0, Math.min(count - 1, target));
}
