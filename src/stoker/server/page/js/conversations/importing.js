// Reads an export, or a list of messages as the chat API takes them. Nothing here is overwritten:
// each conversation is added as a new one, unless all of it is here already.

import { newId } from "../store/ids.js";
import { put } from "../store/records.js";
import { storeAttachment } from "./attachments.js";
import { conversations, headOf } from "./conversations.js";
import { draftOf, editOf } from "./drafts.js";
import { FORMAT, VERSION } from "./exporting.js";
import { fieldsOf } from "./fields.js";

const ROLES = ["user", "assistant", "system"];
const PICTURE = /^data:image\/(png|jpeg|webp|gif);base64,/;
const NOT_AN_EXPORT = "It holds no conversations. Choose a JSON file that this page exported.";

/** Returns the ids of those added, and how many were here. If it throws, none was added. */
export function importConversations(text) {
  const found = listedIn(parse(text)).map(readConversation);
  const here = conversations().map(({ tree, draft }) => {
    const messages = tree.all().map((each) => ({ ...each, edit: editOf(each)?.content }));
    return new Set(fingerprints(messages, draft));
  });
  const fresh = found.filter(({ messages, draft }) => {
    const wanted = fingerprints(messages, draft);
    return !here.some((held) => wanted.every((each) => held.has(each)));
  });
  return { added: fresh.map(store), known: found.length - fresh.length };
}

function parse(text) {
  try {
    return JSON.parse(text.trim());
  } catch (error) {
    throw new Error(`It is not JSON, or is cut short (${error.message}). Import a JSON export.`);
  }
}

function listedIn(file) {
  if (file?.format === FORMAT && file.version > VERSION) {
    throw new Error("A newer Stoker exported it. Upgrade Stoker, and import it again.");
  }
  const listed = [file?.conversations ?? (file?.[0]?.role ? { messages: file } : file)].flat();
  if (!listed.length || !listed.every((each) => Array.isArray(each?.messages))) {
    throw new Error(NOT_AN_EXPORT);
  }
  return listed;
}

/** Gives it new ids. A message that names no parent follows the one before it. */
function readConversation({ name, title, updated, leaf, draft, messages: given }, number) {
  const ids = new Map();
  const messages = [];
  for (const [index, message] of given.entries()) {
    const where = `Message ${index + 1} of conversation ${number + 1}`;
    if (!ROLES.includes(message?.role)) {
      throw new Error(`${where} has no role that the page shows: ${ROLES.join(", ")}.`);
    }
    const words = readWords(message, where);
    const reasoning = message.reasoning ?? message.reasoning_content;
    const isExported = "parent" in message;
    // In an export, a reply with no ending failed or was interrupted.
    const ending = message.ending ?? (isExported ? undefined : "stop");
    const isEdited = message.role !== "assistant" && typeof message.edit === "string";
    messages.push({
      ...fieldsOf({ ...message, ...words, reasoning, ending }),
      ...words,
      edit: isEdited ? message.edit : undefined,
      id: newId(),
      parent: isExported ? ids.get(message.parent) : messages.at(-1)?.id,
      created: Number.isFinite(message.created) ? message.created : index,
    });
    if (message.id !== undefined) ids.set(message.id, messages.at(-1).id);
  }
  return {
    name: [name, title].find((each) => typeof each === "string" && each.trim()),
    updated: Number.isFinite(updated) ? updated : Date.now(),
    leaf: ids.get(leaf),
    draft: readWords(draft ?? {}, `The draft of conversation ${number + 1}`),
    messages,
  };
}

function readWords({ content, attachments = [] }, where) {
  const parts = [content ?? ""].flat().map((part) => part?.text ?? part);
  if (!parts.every((part) => typeof part === "string")) {
    throw new Error(`${where} holds something other than text. Take that out of the file.`);
  }
  if (!Array.isArray(attachments) || !attachments.every(isAttachment)) {
    throw new Error(`${where} has a damaged attachment. Export it again.`);
  }
  return { content: parts.join("\n\n"), attachments };
}

// A picture is never an address, which the server might be asked to fetch.
function isAttachment(given) {
  const { name, kind, data } = given ?? {};
  const isKnown = typeof name === "string" && ["text", "picture", "recording"].includes(kind);
  if (data === undefined) return isKnown;
  return isKnown && typeof data === "string" && (kind !== "picture" || PICTURE.test(data));
}

/** What tells messages, edits and drafts apart, as an import does not keep their ids. */
function fingerprints(messages, draft) {
  const edits = messages.filter(({ edit }) => edit).map(({ edit }) => ({ content: edit }));
  const drafts = draft.content || draft.attachments.length ? [draft] : [];
  return [...messages, ...edits, ...drafts].map(({ role, created, content, attachments = [] }) =>
    JSON.stringify([role, created, content, attachments.map(({ name }) => name)]),
  );
}

function store({ name, updated, leaf, draft, messages }) {
  const id = newId();
  const stored = (record) => ({
    ...record,
    attachments: record.attachments.map((each) => storeAttachment(id, each)),
  });
  const records = messages.flatMap(({ edit, ...fields }) => {
    const message = stored({ ...fields, kind: "message", conversation: id });
    if (!edit) return [message];
    return [
      message,
      { ...draftOf(id, message.id), content: edit, attachments: message.attachments },
    ];
  });
  put(headOf(id, { name, updated, leaf }), stored({ ...draftOf(id), ...draft }), ...records);
  return id;
}
