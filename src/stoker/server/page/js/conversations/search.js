// Finding conversations by their words, in any branch, whatever the case and accents.

import { conversations } from "./conversations.js";

const BEFORE = 16;
const AFTER = 80;

const foldedTexts = new WeakMap();

/** Those that hold every word. Each comes with a message that holds some, and an excerpt of it. */
export function search(query) {
  const words = fold(query).split(/\s+/).filter(Boolean);
  return conversations().flatMap((conversation) => {
    if (!words.length) return [{ conversation }];
    const messages = [...new Set([...conversation.shown, ...conversation.tree.all()])];
    const texts = [fold(conversation.title), ...[conversation.draft, ...messages].map(foldedText)];
    if (!words.every((word) => texts.some((text) => text.includes(word)))) return [];
    const holds = (message) => (word) => foldedText(message).includes(word);
    const message =
      messages.find((each) => words.every(holds(each))) ??
      messages.find((each) => words.some(holds(each)));
    const excerpt = message && excerptOf(message, words.find(holds(message)));
    return [{ conversation, message, excerpt }];
  });
}

const fold = (text) =>
  text
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase();

const textOf = ({ content, attachments = [] }) =>
  [content, ...attachments.map(({ name }) => name)].join("\n");

function foldedText(message) {
  if (!foldedTexts.has(message)) foldedTexts.set(message, fold(textOf(message)));
  return foldedTexts.get(message);
}

function excerptOf(message, word) {
  // Folding changes a text's length, so the place is found again in the text as it was written.
  const text = textOf(message);
  let left = foldedText(message).indexOf(word);
  let at = 0;
  for (; left > 0; at++) left -= text[at] < "\x80" ? 1 : fold(text[at]).length;
  const start = Math.max(at - BEFORE, 0);
  return `${start ? "…" : ""}${text.slice(start, at + AFTER).toWellFormed()}`;
}
