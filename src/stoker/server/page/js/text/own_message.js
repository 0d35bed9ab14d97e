// The user's own message: every character as typed, with code in a font that lines up.

import { element } from "../ui/dom.js";

const FENCED = /^[ \t]*(`{3,}(?=[^`\n]*$)|~{3,}).*(?:[^]*?\n[ \t]*\1[`~]*[ \t]*$|[^]*)/gm;
const SPAN = /(?<!`)(`{1,3})[^`\n]+\1(?!`)/g;
const PARAGRAPH = /^.*\S.*(?:\n.*\S.*)*/gm;
const LIST_ITEM = /^\s*([-*+•]|\d+[.)]) /;
const CODE_LINE = new RegExp(
  [
    /^(\t| {2})/,
    /[{}]$|[)\]\w"'];$|^[)\]}]/,
    /^(def|class|function|func|fn|if|elif|else|for|while|try|except|with)\b.*[:{]$/,
    /^(import [\w.]+( as \w+)?$|from [\w.]+ import |#include\b|#!|\/\/|\$ |>>> |@[\w.]+(\(|$))/,
    /^((const|let|var|export) )?[\w.[\]]+ ?[-+:]?= ?\S|^[\w.]+\(.*\)$/,
    /^<[!/]?\w.*>$|^(SELECT|FROM|WHERE|JOIN|INSERT|UPDATE|CREATE|(GROUP|ORDER) BY) /,
    /^[a-z_][\w-]*:$/,
  ]
    .map(({ source }) => source)
    .join("|"),
);
// Enough to judge a line by, and it keeps the patterns quick on a minified file.
const JUDGED_LENGTH = 200;

export function drawOwnMessage(container, text) {
  container.replaceChildren(divided(text, FENCED, code, unfenced));
  container.normalize();
}

const code = (text) => element("code", {}, text);
const prose = (text) => divided(text, SPAN, code, String);
const unfenced = (text) => divided(text, PARAGRAPH, paragraph, String);

/** Draws what matches the pattern with `inside`, and the rest with `outside`. */
function divided(text, pattern, inside, outside) {
  const fragment = new DocumentFragment();
  let end = 0;
  for (const { 0: found, index } of text.matchAll(pattern)) {
    fragment.append(outside(text.slice(end, index)), inside(found));
    end = index + found.length;
  }
  fragment.append(outside(text.slice(end)));
  return fragment;
}

/** A question just above or below the code stays prose. */
function paragraph(text) {
  const lines = text.split(/(?<=\n)/);
  const verdicts = lines.map(isCode);
  const [start, end] = [verdicts.indexOf(true), verdicts.lastIndexOf(true) + 1];
  if (start < 0 || verdicts.filter(Boolean).length * 2 < end - start) return prose(text);
  const part = (from, to) => lines.slice(from, to).join("");
  const fragment = new DocumentFragment();
  fragment.append(prose(part(0, start)), code(part(start, end)), prose(part(end)));
  return fragment;
}

function isCode(line) {
  const ends = line.length > JUDGED_LENGTH ? line.slice(0, JUDGED_LENGTH) + line.slice(-2) : line;
  return !LIST_ITEM.test(ends) && CODE_LINE.test(ends.trimEnd());
}
