// Markdown to elements. HTML in it stays text, and an image becomes a link, so nothing is fetched.

import DOMPurify from "../../vendor/dompurify/purify.es.mjs";
import hljs from "../../vendor/highlight/highlight.min.js";
import { Marked } from "../../vendor/marked/marked.esm.js";
import { copy } from "../ui/clipboard.js";
import { element, iconButton } from "../ui/dom.js";

const LONGEST_HIGHLIGHTED = 20_000;
const PROSE = {
  ALLOWED_TAGS: `a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong
    table tbody td th thead tr ul`.split(/\s+/),
  ALLOWED_ATTR: ["align", "class", "href", "start", "title"],
};
const CODE = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"] };

const marked = new Marked({
  breaks: true,
  // With no rule for HTML, its characters are ordinary text.
  tokenizer: { html() {}, tag() {} },
  renderer: {
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    image(token) {
      const label = { type: "text", text: `Image: ${token.text || token.href}` };
      return this.link({ ...token, tokens: [label] });
    },
  },
});

const sanitised = (html, allowed) =>
  DOMPurify.sanitize(html, { ...allowed, RETURN_DOM_FRAGMENT: true });

export function renderMarkdown(text) {
  let fragment;
  try {
    fragment = sanitised(marked.parse(text), PROSE);
  } catch {
    // Thousands of nested quotes, from a model in a loop, overflow the parser's stack.
    return [element("p", { className: "plain" }, text)];
  }
  for (const link of fragment.querySelectorAll("a")) confine(link);
  for (const code of fragment.querySelectorAll("pre > code")) {
    const language = code.className.replace("language-", "");
    code.parentNode.replaceWith(codeBlock(code.textContent.replace(/\n$/, ""), language));
  }
  return [...fragment.childNodes];
}

export function codeBlock(source, language) {
  const coloured =
    hljs.getLanguage(language) && source.length <= LONGEST_HIGHLIGHTED
      ? sanitised(hljs.highlight(source, { language }).value, CODE)
      : source;
  const button = iconButton("copy", "Copy code", () => copy(source));
  return element(
    "figure",
    { className: "code-block" },
    element("figcaption", {}, element("span", {}, language || "text"), button),
    element("pre", { dir: "ltr" }, element("code", {}, coloured)),
  );
}

function confine(link) {
  if (/^(https?|mailto):/i.test(link.getAttribute("href") ?? "")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  } else {
    link.replaceWith(...link.childNodes);
  }
}
