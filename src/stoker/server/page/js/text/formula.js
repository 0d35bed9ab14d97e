// A formula's element. It shows its source until it is typeset, and for good if it cannot be.

import { element } from "../ui/dom.js";

const STYLES = new URL("../../vendor/temml/Temml-Local.css", import.meta.url);

let typesetter;

// A formula in a line is a stop for the Tab key only while it is wide enough to scroll.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.scrollWidth > target.clientWidth + 1) target.tabIndex = 0;
    else target.removeAttribute("tabindex");
  }
});

export function formula({ raw, text = raw, tex, display }) {
  const node = element("span", { className: "formula", dir: "ltr" }, text);
  node.classList.toggle("display", display);
  Object.assign(node.dataset, { key: text, tex });
  return node;
}

/** Typesets the formulae in `root` that have not been tried. The first fetches the library. */
export async function typesetFormulae(root) {
  const waiting = () => root.querySelectorAll(".formula[data-tex]");
  if (!waiting().length) return;
  const mathML = await (typesetter ??= loadTypesetter());
  for (const node of waiting()) {
    const math = mathML(node.dataset.tex, node.classList.contains("display"));
    delete node.dataset.tex;
    if (!math) continue;
    node.replaceChildren(math);
    widths.observe(node);
  }
}

async function loadTypesetter() {
  try {
    const [{ mathML }] = await Promise.all([import("./mathml.js"), adoptStyles()]);
    return mathML;
  } catch {
    // With the server gone, formulae keep their source.
    return () => undefined;
  }
}

/** Not by a link, as they declare a font, which the page's policy forbids. */
async function adoptStyles() {
  const styles = await (await fetch(STYLES)).text();
  const sheet = await new CSSStyleSheet().replace(styles.replace(/@font-face\s*\{[^}]*\}/g, ""));
  document.adoptedStyleSheets.push(sheet);
}
