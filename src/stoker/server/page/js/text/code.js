// A block of code, coloured, with its language and a button to copy it.

import DOMPurify from "../../vendor/dompurify/purify.es.mjs";
import hljs from "../../vendor/highlight/highlight.min.js";
import { copy } from "../ui/clipboard.js";
import { element, iconButton } from "../ui/dom.js";

const MOST_COLOURED = 20_000;
const SPANS_ONLY = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"], RETURN_DOM_FRAGMENT: true };

/** `caption` is all that follows the opening fence. Its first word is the language. */
export function codeBlock(source, caption = "") {
  const code = element("code", {}, ...coloured(source, /^[^\s:]*/.exec(caption)[0]));
  // The element outlives this `source`, as it is patched while the reply grows.
  const button = iconButton("copy", "Copy code", () => copy(code.textContent));
  return element(
    "figure",
    { className: "code-block" },
    element("figcaption", {}, element("span", {}, caption || "text"), button),
    element("pre", { dir: "ltr", tabIndex: 0, role: "group", ariaLabel: "Code" }, code),
  );
}

function coloured(source, language) {
  if (!hljs.getLanguage(language)) return [source];
  const start = source.slice(0, MOST_COLOURED);
  // In a span, or parsing would drop the first line's indentation.
  const html = `<span>${hljs.highlight(start, { language }).value}</span>`;
  const { childNodes } = DOMPurify.sanitize(html, SPANS_ONLY).firstChild;
  return [...childNodes, source.slice(start.length)];
}
