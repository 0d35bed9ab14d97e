// TeX to MathML, less all that could link, fetch, hide text or hang the page.

import temml from "../../vendor/temml/temml.mjs";

const OPTIONS = { throwOnError: true, trust: false, maxExpand: 1000, maxSize: [10, 100] };
// Temml draws this with an image, which the page's policy forbids.
const MACROS = { "\\cancelto": "{\\cancel{#2}^{#1}}" };
// A macro can double its argument at each step, and so do the last two when they are nested.
const REFUSED = /\\([gex]?def|(future)?let|((re)?new|provide)command|(math)?llap|equilibrium)/;
const MANY_COLUMNS = /\\begin\s*\{align(ed)?at\*?\}(?!\s*\{\d\d?\})/;
// The time to build and lay out a formula can double with each level.
const DEEPEST = 12;
const OPENS = /^(\{|\\(left|begin|bgroup|begingroup))$/;
const CLOSES = /^(\}|\\(right|end|egroup|endgroup))$/;
// The theme chooses the colours, so that they can always be read.
const COLOURS = ["color", "background", "backgroundColor", "mathcolor", "mathbackground"];

/** Gives nothing if the TeX is wrong or refused. */
export function mathML(tex, displayMode) {
  if (REFUSED.test(tex) || MANY_COLUMNS.test(tex) || depth(tex) > DEEPEST) return undefined;
  // A model means per cent, where TeX would drop the rest of the line as a comment.
  const uncommented = tex.replace(/\\.|%/g, (found) => (found === "%" ? "\\%" : found));
  const options = { ...OPTIONS, displayMode, macros: { ...MACROS }, wrap: "tex" };
  try {
    const tree = temml.__renderToMathMLTree(uncommented, options);
    tidy(tree);
    const math = tree.toNode();
    // Even when it is not trusted, TeX can make a link with `\ref`.
    return math.matches("math:not(:has(a, img))") ? math : undefined;
  } catch {
    return undefined;
  }
}

function depth(tex) {
  let level = 0;
  let deepest = 0;
  for (const [found] of tex.matchAll(/\\[a-zA-Z]+|\\.|[{}]/g)) {
    if (OPENS.test(found)) deepest = Math.max(deepest, ++level);
    if (CLOSES.test(found)) level--;
  }
  return deepest;
}

function tidy({ attributes = {}, style = {}, children = [] }) {
  // The page's policy forbids the style attribute, but not the same styles set one by one.
  for (const [, name, value] of (attributes.style ?? "").matchAll(/([\w-]+):([^;]+)/g)) {
    style[name] = value;
  }
  delete attributes.style;
  for (const name of ["id", "href", ...COLOURS]) {
    delete attributes[name];
    delete style[name];
  }
  children.forEach(tidy);
}
