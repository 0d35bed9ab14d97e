// Lists whose rows outlast each poll, so that a click is never lost and the focus stays.

import { refreshStatus } from "../api/status.js";
import { element, showText } from "../ui/dom.js";

/** `makeRow(id)` gives a row's `node`, and its `show(item, …)` and `forget()`. */
export function rowList(label, makeRow) {
  const node = element("ul", { className: "rows", ariaLabel: label });
  const rows = new Map();

  function show(items, ...more) {
    const ids = new Set(items.map(({ id }) => id));
    for (const id of rows.keys()) if (!ids.has(id)) remove(id);
    items.forEach((item, index) => {
      if (!rows.has(item.id)) add(item.id, node.children[index]);
      rows.get(item.id).show(item, ...more);
    });
  }

  // Rows keep their places, as moving one would take the focus from it.
  function add(id, next) {
    rows.set(id, makeRow(id));
    node.insertBefore(rows.get(id).node, next ?? null);
  }

  function remove(id) {
    keepFocusNear(rows.get(id).node);
    rows.get(id).node.remove();
    rows.delete(id);
  }

  return { node, show, forget: () => rows.forEach((row) => row.forget()) };
}

/** For a node that is about to go. The focus would otherwise fall back to the top of the page. */
export function keepFocusNear(node) {
  if (!node.contains(document.activeElement)) return;
  node.parentElement.closest("[tabindex]").focus({ preventScroll: true });
}

export const problemLine = () => element("p", { className: "error", role: "alert", hidden: true });

/** Runs a button's request once at a time, and shows its failure in `problem`. */
export async function act(button, problem, work) {
  if (button.ariaBusy === "true" || button.ariaDisabled === "true") return;
  button.ariaBusy = "true";
  showText(problem, "");
  try {
    await work();
  } catch (error) {
    showText(problem, error.message);
  }
  await refreshStatus();
  button.ariaBusy = null;
}
