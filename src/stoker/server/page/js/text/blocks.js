// Markdown to block tokens: Marked's rules, less those that would drop or misread text.

import { Marked } from "../../vendor/marked/marked.esm.js";
import { formulaAt } from "./tex.js";

const DISPLAY_OPENER = /^ *(?=\$\$|\\\[|\\begin\{)/;
const UNDERLINED = /^.+\n {0,3}={3,} *(\n|$)/;
const CELL_PIECE = /\\.|(`+)[^`]+\1|\$[^\s$](?:[^$]*[^\s$])?\$(?!\d)|[^]/g;

/** A formula on lines of its own, which may look like list items or quotes. */
const displayFormula = {
  name: "formula",
  level: "block",
  start(source) {
    const next = /\n *(?:\n|(\$\$|\\\[|\\begin\{))/.exec(source);
    if (!next?.[1]) return undefined;
    const closesAnother = source.slice(0, next.index).split("$$").length % 2 === 0;
    return !closesAnother && formulaLines(source.slice(next.index + 1)) ? next.index : undefined;
  },
  tokenizer: formulaLines,
};

const marked = new Marked({
  extensions: [displayFormula],
  tokenizer: {
    // With no rule for them, HTML and `[1]: note` are ordinary text.
    html() {},
    def() {},
    // Under a line of text, a model means `---` as a rule and `=` as a sign.
    lheading: (source) => (UNDERLINED.test(source) ? false : undefined),
    table(source) {
      const [raw] = this.rules.block.table.exec(source) ?? [];
      return raw && table(raw.trimEnd());
    },
  },
});

/** Their `text` is left for `drawInline`, so a block that is already drawn costs little. */
export const parseBlocks = (text) =>
  withoutSpace(new marked.Lexer(marked.defaults).blockTokens(text.replace(/\r\n?/g, "\n")));

/** The blocks in a quote or a list item. A task's box stays in the text, as `[x] `. */
export function blocksIn({ tokens }) {
  const [first, second, ...rest] = withoutSpace(tokens);
  if (first?.type !== "checkbox") return withoutSpace(tokens);
  return [{ ...second, text: first.raw + second.text }, ...rest];
}

/** A list item's bullet, or its number and the mark after it. */
export const markerOf = (item) => /\d+[.)]|[-+*]/.exec(item.raw)[0];

const withoutSpace = (tokens) => tokens.filter(({ type }) => type !== "space");

function formulaLines(source) {
  const [indent] = DISPLAY_OPENER.exec(source) ?? [];
  const formula = indent !== undefined && formulaAt(source.slice(indent.length));
  if (!formula) return undefined;
  const raw = indent + formula.raw;
  const [end] = /^ *(?=\n|$)/.exec(source.slice(raw.length)) ?? [];
  if (end === undefined) return undefined;
  return { ...formula, type: "formula", raw: raw + end, text: formula.raw };
}

/** Marked's own rule cuts each row to the length of the header. */
function table(raw) {
  const [head, rule, ...body] = raw.split("\n");
  if (!rule.includes("|")) return undefined;
  const align = cells(rule).map(alignment);
  const rows = [head, ...body].map((line) => cells(line, align.length));
  return { type: "table", raw, text: raw, align, rows };
}

/** A bar in code or a formula divides cells only if the row needs it to. */
function cells(line, expected) {
  const plain = divide(line, /\\.|[^]/g);
  return plain.length > expected ? divide(line, CELL_PIECE) : plain;
}

function divide(line, piece) {
  const found = [""];
  for (const [text] of line.trim().matchAll(piece)) {
    if (text === "|") found.push("");
    else found[found.length - 1] += text;
  }
  return found.slice(found[0] ? 0 : 1, found.at(-1) ? undefined : -1).map((cell) => cell.trim());
}

function alignment(rule) {
  if (!rule.endsWith(":")) return "";
  return rule.startsWith(":") ? "center" : "right";
}
