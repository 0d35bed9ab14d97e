// Drawing a reply, again and again as it grows. Only blocks whose source has changed are redrawn.

import { element } from "../ui/dom.js";
import { blocksIn, markerOf, parseBlocks } from "./blocks.js";
import { codeBlock } from "./code.js";
import { formula, typesetFormulae } from "./formula.js";
import { drawInline } from "./inline.js";
import { patch } from "./patch.js";

const BOXES = { "[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ " };
const DRAW = {
  blockquote: (token) => element("blockquote", {}, ...blocksIn(token).map(drawBlock)),
  code: ({ text, lang }) => codeBlock(text, lang),
  formula: (token) => element("p", {}, formula(token)),
  heading,
  hr: () => element("hr"),
  list,
  plain: ({ raw }) => element("p", { className: "plain" }, raw),
  table,
};

/** For each block's element, the type and source that it shows. */
const shown = new WeakMap();

export function drawMarkdown(container, text) {
  try {
    update(container, parseBlocks(text));
  } catch {
    // Thousands of nested quotes, from a model in a loop, overflow the stack.
    update(container, [{ type: "plain", raw: text }]);
  }
  rankHeadings(container);
  typesetFormulae(container);
}

export function drawJson(container, text) {
  update(container, text ? [{ type: "code", raw: text, text, lang: "json" }] : []);
}

function update(container, blocks) {
  const olds = [...container.childNodes];
  blocks.forEach((block, index) => {
    const old = olds[index];
    const { type, raw } = shown.get(old) ?? {};
    if (type === block.type && raw === block.raw) return;
    const fresh = drawBlock(block);
    // By block, as a translation has both directions.
    fresh.dir = "auto";
    fresh.normalize();
    if (old) patch(old, fresh);
    else container.append(fresh);
    shown.set(fresh.parentNode ? fresh : old, { type: block.type, raw: block.raw });
  });
  for (const extra of olds.slice(blocks.length)) extra.remove();
}

const drawBlock = (token) => (DRAW[token.type] ?? paragraph)(token);

const paragraph = ({ text }) => element("p", {}, ...drawInline(text));

function heading({ raw, text, depth }) {
  if (!text) return paragraph({ text: raw.trim() });
  return element(`h${Math.min(depth + 1, 6)}`, {}, ...drawInline(text));
}

/** Models start at any level and skip some. To a screen reader, theirs follow on from the `h1`. */
function rankHeadings(container) {
  let above = [];
  for (const node of container.querySelectorAll("h2, h3, h4, h5, h6")) {
    above = [...above.filter((tag) => tag < node.tagName), node.tagName];
    const level = String(above.length + 1);
    if (node.ariaLevel !== level) node.ariaLevel = level;
  }
}

function list({ ordered, loose, items }) {
  const node = element(ordered ? "ol" : "ul", {}, ...items.map(listItem));
  node.toggleAttribute("data-loose", loose);
  return node;
}

/** It keeps the number that it was given, where Markdown would count on from the first. */
function listItem(item) {
  const blocks = blocksIn(item);
  if (item.task) {
    blocks[0] = { ...blocks[0], text: blocks[0].text.replace(/^\[.\] /, (box) => BOXES[box]) };
  }
  const node = element("li", {}, ...blocks.map(drawBlock));
  const marker = markerOf(item);
  if (/\d/.test(marker)) node.dataset.marker = marker;
  if (marker.length > 3) node.className = "long-number";
  return node;
}

function table({ align, rows: [head, ...body] }) {
  const cell = (tag, text, column) =>
    element(text ? tag : "td", { className: align[column] ?? "" }, ...drawInline(text));
  const row = (tag, texts) => {
    const padded = Object.assign(
      align.map(() => ""),
      texts,
    );
    return element("tr", {}, ...padded.map((text, column) => cell(tag, text, column)));
  };
  const header = element("thead", {}, row("th", head));
  const rows = element("tbody", {}, ...body.map((texts) => row("td", texts)));
  const scroller = { className: "table", tabIndex: 0, role: "group", ariaLabel: "Table" };
  return element("div", scroller, element("table", {}, header, rows));
}
