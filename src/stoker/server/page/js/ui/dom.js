// Building elements. A string given as a child is always text.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const button = (label, onclick, className = "") =>
  element("button", { type: "button", className, onclick }, label);

export const icon = (name) => svg("svg", { class: "icon" }, svg("use", { href: `#icon-${name}` }));

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "quiet", title: label, ariaLabel: label };
  return element("button", { ...properties, onclick }, icon(name));
}

/** For a button that makes way for another, which the second click of a double click would press. */
export const once = (action) => (event) => event.detail > 1 || action();

/** Shows the text in the node, or hides the node if there is none. */
export function showText(node, text) {
  if (node.textContent !== (text ?? "")) node.textContent = text;
  node.hidden = !text;
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** For when what had the focus goes. On a touch screen, a box would raise the keyboard. */
export function focusView(box = byId("message")) {
  const view = document.querySelector("[data-view][tabindex]:not([hidden])");
  (isTouchScreen() || box.closest("[hidden]") ? view : box).focus({ preventScroll: true });
}

/** Makes `parent` hold `fresh`, but keeps what is unchanged, and so any selection or focus in it. */
export function patchChildren(parent, fresh) {
  const buttons = () => [...parent.querySelectorAll("button")];
  const focused = document.activeElement;
  const place = buttons().indexOf(focused);
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
  if (place < 0 || focused.isConnected) return;
  const left = buttons();
  const heir = left.find((each) => each.isEqualNode(focused)) ?? left[place] ?? left.at(-1);
  if (heir) heir.focus({ preventScroll: true });
  else focusView(parent.closest("form")?.querySelector("textarea"));
}

/** Enter submits, except with Shift, while composing a character, or on a touch keyboard. */
export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (isTouchScreen()) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}
