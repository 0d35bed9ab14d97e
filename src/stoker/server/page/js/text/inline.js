// A block's text to elements. HTML and entities stay text, and an image becomes a link.

import { Marked } from "../../vendor/marked/marked.esm.js";
import { element } from "../ui/dom.js";
import { pairMarks } from "./emphasis.js";
import { formula } from "./formula.js";
import { formulaAt } from "./tex.js";

const WEB_ADDRESS = /^(https?:\/\/|mailto:)/i;
const ESCAPE = /^\\[*_$`~#|]/;
// As in `C:\*`, `logs\*.txt` and `\$\d+`, where a backslash escapes nothing in Markdown.
const PATH_OR_PATTERN = /\\[a-zA-Z\d\\.]|^\W*[A-Z]:\\|\\\*\.\w|\\_\(/;
const LONGEST_WORD = 200;

const RULES = {
  formula: (source, before) => formulaAt(source, before.slice(-1)),
  marks: (source) => matched(/^(\*+|_+|~+)/, source),
  escape(source, before) {
    if (!ESCAPE.test(source)) return undefined;
    const word = /\S*$/.exec(before)[0] + /^\S*/.exec(source.slice(0, LONGEST_WORD))[0];
    return PATH_OR_PATTERN.test(word) ? undefined : matched(ESCAPE, source);
  },
  backslash: (source) => matched(/^\\\\?/, source),
};

const marked = new Marked({
  breaks: true,
  tokenizer: { tag() {} },
  extensions: [
    {
      name: "text",
      level: "inline",
      // Only a dollar needs it, but a search that stops early keeps a long paragraph quick.
      start: (source) => source.search(/[$*_~`\\[\n]/),
      tokenizer: firstRule,
    },
  ],
});

const DRAW = {
  br: () => element("br"),
  codespan: ({ text }) => element("code", {}, text),
  emphasis: ({ tag, tokens }) => element(tag, {}, ...drawPaired(tokens)),
  escape: ({ raw }) => raw.slice(1),
  formula,
  image: (token) => link(token, [`Image: ${token.text || token.href}`]),
  link: (token) => link(token, drawPaired(pairMarks(token.tokens))),
};

/** Elements and strings. */
export const drawInline = (text) =>
  drawPaired(pairMarks(marked.Lexer.lexInline(text, marked.defaults)));

/** Whatever has no drawing of its own is shown as it was written. */
const drawPaired = (tokens) => tokens.flatMap((token) => DRAW[token.type]?.(token) ?? token.raw);

function firstRule(source, tokens) {
  if (!/^[$*_~\\]/.test(source)) return undefined;
  const recent = tokens.slice(-8).map(({ raw }) => raw.slice(-LONGEST_WORD));
  const before = recent.join("").slice(-LONGEST_WORD);
  for (const [type, rule] of Object.entries(RULES)) {
    const token = rule(source, before);
    if (token) return { ...token, type };
  }
  return undefined;
}

function matched(pattern, source) {
  const [raw] = pattern.exec(source) ?? [];
  return raw && { raw };
}

/** What is no link to the web keeps its brackets and its target, as `handlers[i](event)` must. */
function link({ type, raw, href, title, tokens }, label) {
  const written = tokens.map((token) => token.raw).join("");
  if (WEB_ADDRESS.test(href) && (type === "image" || written.trim())) {
    const properties = { href, target: "_blank", rel: "noopener noreferrer" };
    return element("a", title ? { ...properties, title } : properties, ...label);
  }
  return raw.startsWith(`[${written}]`) ? ["[", ...label, raw.slice(written.length + 1)] : raw;
}
