// Writing Markdown in which someone's text stays text.

import { blocksIn, markerOf, parseBlocks } from "./blocks.js";

const ENTITY = /&(?=#?\w+;)/;
const INLINE_SYNTAX = anyOf(
  /[\\`*[\]<~$|]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/u,
  ENTITY,
  /^[#>]|^[-+](?=[ -]|$)|(?<=^\d+)[.)](?= |$)|(?<= )#(?=#*$)/,
);
// What another viewer is sure to read as this page does, and so can stay as it is.
const SAFE = anyOf(
  /\\[\\`![\]]/,
  /<https?:\/\/[^\s<>`]+>/,
  /\]\((?:https?:\/\/|mailto:)(?:[^\s<>()`]|\([^\s<>()`]*\))+(?: "[^"<>`]*")?\)/,
);
// Not in an address, which some viewers would extend over the opening backtick.
const CODE = /(?=`)(?<!`|(?:\/\/|www\.)\S*)(?<ticks>`+)(?!`).+?(?<!`)\k<ticks>(?!`)/;
const IMAGE = /!(?=\[[^\]]*\]\(https?:)/;
const LESS_THAN_IN_FORMULA = /<(?=\S)(?<=(?:\$[^\s$]|\\\()[^$]{0,80})(?=[^$>]{0,80}(?:\$|\\\)))/;
const ACTIVE = anyOf(/<(?!=?(?:\s|$))|!\[|\][(:]|`|~(?=~~)/, ENTITY);
const PIECE = anyOf(
  ...Object.entries({ safe: SAFE, code: CODE, image: IMAGE, sign: LESS_THAN_IN_FORMULA }).map(
    ([name, { source }]) => ({ source: `(?<${name}>${source})` }),
  ),
  ACTIVE,
);
const TABLE_RULE = /^(?=.*-)(?=.*[|:])[ \t|:-]+$/m;
const DEFUSED = { "<": "&lt;", "&": "&amp;", "![": "!\\[", "](": "]\\(", "]:": "]\\:" };

/** For one line, such as a heading. */
export const escaped = (text) => text.replace(/\s+/g, " ").trim().replace(INLINE_SYNTAX, "\\$&");

/** The fence is longer than any run of backticks in the text. */
export function fenced(text, language = "") {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}${language}\n${text.replace(/\n$/, "")}\n${fence}`;
}

/**
 * A reply, for another viewer: its HTML stays text, its images become links, and its fences close.
 * Blocks are written afresh, as viewers disagree on where oddly indented code begins and ends.
 */
export function inertMarkdown(text) {
  try {
    return inertBlocks(parseBlocks(text));
  } catch {
    // Thousands of nested quotes overflow the stack.
    return fenced(text);
  }
}

function inertBlocks(blocks) {
  const hugs = ({ type, raw }) => type === "list" && /^ *([-+*]|1[.)]) +\S/.test(raw);
  const gap = (block, index) => (blocks[index - 1].type === "text" && hugs(block) ? "\n" : "\n\n");
  return blocks.map((block, index) => (index ? gap(block, index) : "") + inert(block)).join("");
}

function inert(block) {
  switch (block.type) {
    case "code":
      return fenced(block.text, /^[\w+#.-]*/.exec(block.lang ?? "")[0]);
    case "blockquote":
      return inertBlocks(blocksIn(block)).replace(/^/gm, "> ");
    case "list":
      return block.items.map(inertItem).join(block.loose ? "\n\n" : "\n");
    case "heading":
      return `${"#".repeat(block.depth)} ${inertLine(block.text)}`;
    case "hr":
      return "___";
    case "formula":
      return inertLines(spaced(block.text));
    default:
      return inertLines(block.text);
  }
}

function inertItem(item) {
  const marker = `${markerOf(item)} `;
  const indent = " ".repeat(marker.length);
  return marker + inertBlocks(blocksIn(item)).replace(/\n(?=[^\n])/g, `\n${indent}`);
}

/** Line by line, as a viewer may end a block at any of them. */
function inertLines(text) {
  const inTable = TABLE_RULE.test(text);
  return text.trim().replace(/[^\n]+/g, (line) => inertLine(line, inTable));
}

function inertLine(line, inTable = false) {
  return line.replace(PIECE, (found, ...rest) => {
    const { safe, code, image, sign } = rest.at(-1);
    if (code) return inTable ? found.replace(/\\?\|/g, "\\|") : found;
    if (image) return "Image: ";
    if (sign) return spaced(found);
    return safe ?? DEFUSED[found] ?? `\\${found}`;
  });
}

/** To TeX `a< b` is `a<b`, and to Markdown it is no tag. */
const spaced = (tex) => tex.replace(/<(?!\s)/g, "< ");

function anyOf(...patterns) {
  return new RegExp(patterns.map(({ source }) => source).join("|"), "gu");
}
