// Lines at the top of the page, which stay until their cause has gone or they are dismissed.

import { button, byId, element, focusView, iconButton } from "./dom.js";

const shown = new Map();

/**
 * Replaces the notice of that name. `actions` maps a button's label to what it does.
 * A calm notice is news, and any other is a fault.
 */
export function showNotice(name, text, { actions = {}, calm = false, dismissible = false } = {}) {
  const buttons = Object.entries(actions).map(([label, action]) => button(label, action));
  const node = element(
    "div",
    { className: calm ? "notice" : "notice error", role: calm ? "status" : "alert" },
    element("p", {}, text),
    ...buttons,
    dismissible && iconButton("close", "Dismiss", () => clearNotice(name)),
  );
  const old = shown.get(name);
  // A screen reader would read it out again.
  if (!dismissible && old?.isEqualNode(node)) return;
  if (old) old.after(node);
  else byId("notices").append(node);
  clearNotice(name);
  shown.set(name, node);
}

/** Tells of something that was taken away. Undo ends the notice and calls `undo`. */
export function offerUndo(name, text, undo) {
  const Undo = () => {
    clearNotice(name);
    undo();
  };
  showNotice(name, text, { actions: { Undo }, calm: true, dismissible: true });
}

export function clearNotice(name) {
  if (shown.get(name)?.contains(document.activeElement)) focusView();
  shown.get(name)?.remove();
  shown.delete(name);
}
