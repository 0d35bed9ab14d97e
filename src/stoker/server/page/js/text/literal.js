// Writing Markdown in which someone's text stays text.

import { blocksIn, markerOf, parseBlocks } from "./blocks.js";
import { inertProse, inertTex } from "./inert.js";

const INLINE_SYNTAX = /[\\`*[\]<~$|]|&(?=#?\w+;)|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/gu;
const BLOCK_SYNTAX = /^[#>]|^[-+](?=[ -]|$)|(?<=^\d+)[.)](?= |$)|(?<= )#(?=#*$)/g;

/** For one line, such as a heading. */
export const escaped = (text) =>
  text.replace(/\s+/g, " ").trim().replace(INLINE_SYNTAX, "\\$&").replace(BLOCK_SYNTAX, "\\$&");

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

/** Only a list that may interrupt its item's text follows it with no blank line. */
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
      return `${"#".repeat(block.depth)} ${inertProse(block.text)}`;
    case "hr":
      return "___";
    case "formula":
      return inertTex(block.text);
    default:
      return inertProse(block.text);
  }
}

function inertItem(item) {
  const marker = `${markerOf(item)} `;
  const indent = " ".repeat(marker.length);
  return marker + inertBlocks(blocksIn(item)).replace(/\n(?=[^\n])/g, `\n${indent}`);
}
