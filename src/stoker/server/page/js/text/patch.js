// Changing elements in place, so that focus, scrolling, a selection and a click all survive.

/** Makes `old` look like `fresh`. An element with the same `data-key` is left as it is. */
export function patch(old, fresh) {
  if (kind(old) !== kind(fresh)) old.replaceWith(fresh);
  else if (old instanceof Text) patchText(old, fresh.data);
  else if (!old.dataset.key) patchElement(old, fresh);
}

// The class tells apart elements of one tag whose handlers or roles differ.
const kind = (node) => [node.nodeName, node.getAttribute?.("class"), node.dataset?.key].join();

function patchText(old, text) {
  if (old.data === text) return;
  const { data } = old;
  let same = 0;
  while (same < data.length && data[same] === text[same]) same++;
  old.replaceData(same, data.length - same, text.slice(same));
}

function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const children = [...fresh.childNodes];
  children.forEach((child, index) => (olds[index] ? patch(olds[index], child) : old.append(child)));
  for (const extra of olds.slice(children.length)) extra.remove();
}
