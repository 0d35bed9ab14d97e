// Conversations, and what can be done to them. Only deleting takes anything away.
//
// A conversation's own record holds its name, if it was given one, and its `leaf`: the message
// whose branch is shown. Until its first message, a conversation is only a draft.

import { newId } from "../store/ids.js";
import { conversationIds, find, onChange, put, recordsOf, stubOf } from "../store/records.js";
import { draftOf, editOf, isBlank } from "./drafts.js";
import { Tree } from "./tree.js";

const LONGEST_TITLE = 80;

const cache = new Map();
onChange((records) => records.forEach(({ conversation }) => cache.delete(conversation)));

/** Any id names a conversation, if only an empty one. `shown` is its current branch. */
export function conversation(id) {
  if (!cache.has(id)) cache.set(id, assemble(id));
  return cache.get(id);
}

/** The newest first. */
export const conversations = () =>
  conversationIds()
    .map(conversation)
    .filter(({ shown, draft }) => shown.length || !isBlank(draft))
    .sort((a, b) => b.updated - a.updated);

export const newMessage = (id, parent, fields) => ({
  ...fields,
  id: newId(),
  kind: "message",
  conversation: id,
  parent: parent?.id,
  created: Date.now(),
});

/** The conversation's own record, with these changes. */
export const headOf = (id, changes) => ({
  ...find(id),
  ...changes,
  id,
  kind: "conversation",
  conversation: id,
});

/** Adds or replaces the message, and shows its branch. */
export function add(message) {
  put(message, headOf(message.conversation, { leaf: message.id, updated: Date.now() }));
  return message;
}

export function showBranchOf(message) {
  const { id, shown } = conversation(message.conversation);
  if (!shown.includes(message)) put(headOf(id, { leaf: message.id }));
}

/** With no name, it goes by its first message again. */
export const rename = (id, name) => put(headOf(id, { name: name.trim() || undefined }));

export const deleteConversation = (id) => put(stubOf(headOf(id)));

export const hasWords = ({ content, reasoning, attachments }) =>
  Boolean(content || reasoning || attachments?.length);

/** Later messages stay, apart from replies that came to nothing. Returns the records deleted. */
export function deleteMessage(message) {
  const { tree } = conversation(message.conversation);
  const fruitless = tree.childrenOf(message).filter((each) => !hasWords(each) && !each.writer);
  const gone = [message, editOf(message), ...fruitless].filter(Boolean);
  put(...gone.map(stubOf));
  return gone;
}

/** Takes what `deleteMessage` returned. */
export function restoreMessages(gone) {
  put(...gone);
  showBranchOf(find(gone[0].id));
}

function assemble(id) {
  const { name, leaf, updated } = find(id) ?? {};
  const tree = new Tree(recordsOf(id).filter(({ kind }) => kind === "message"));
  const shown = tree.pathThrough(leaf);
  const draft = draftOf(id);
  const title = name ?? titleFrom(shown[0] ?? draft);
  return { id, name, title, updated: updated ?? draft.changed ?? 0, tree, shown, draft };
}

function titleFrom({ content, attachments }) {
  const text = content.trim() || attachments?.[0]?.name || "Untitled";
  // By code points, so that none is cut in two.
  return [...text.slice(0, 2 * LONGEST_TITLE).replace(/\s+/g, " ")]
    .slice(0, LONGEST_TITLE)
    .join("");
}
