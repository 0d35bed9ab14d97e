// All that the page keeps, as small records that every tab holds a copy of.
//
// - A record has an `id`, a `kind` and the time when it was `changed`. Most name a `conversation`.
// - It is never changed in place. `put` replaces it, tells the other tabs and has it saved.
// - Each message is a record, so tabs that add to one conversation never overwrite each other.
// - A deleted record leaves a stub, so that a stale copy cannot bring it back.
// - Every tab saves what it hears, so nothing depends on the tab that wrote it.
// - Files are passed on and saved in the same way, but are too large to hold.

import { endsConversation, isFile, readRecords, supersedes } from "./database.js";
import { save, unsaved, watchSaving } from "./saving.js";
import { hear, tell } from "./tabs.js";

const records = new Map();
const byConversation = new Map();
const listeners = new Set();
let isRead = false;

export function find(id) {
  const record = records.get(id);
  return record?.deleted ? undefined : record;
}

export const wasDeleted = (id) => Boolean(records.get(id)?.deleted);

/** With the stubs of deleted ones. */
export const recordsOf = (conversation) => [...(byConversation.get(conversation)?.values() ?? [])];

export const conversationIds = () => [...byConversation.keys()];

/** It is given the records that changed, in this tab or another. */
export const onChange = (listener) => listeners.add(listener);

export function put(...changes) {
  const stamp = (id) => Math.max(Date.now(), (records.get(id)?.changed ?? 0) + 1);
  merge(changes.map((record) => ({ ...record, changed: stamp(record.id) })));
}

/** What is left of a record once it is deleted. Later messages still hang from it. */
export const stubOf = ({ id, kind, conversation, parent }) => ({
  id,
  kind,
  conversation,
  parent,
  deleted: true,
});

/** Takes in records that already say when they were changed. */
export function merge(incoming) {
  tell("records", incoming);
  absorb(incoming);
}

/** Rejects if the database cannot be read. The page works in memory then, until it can be. */
export async function loadRecords() {
  hear("records", absorb);
  hear("new tab", () => tell("records", unsaved()));
  tell("new tab");
  try {
    await readDatabase();
  } catch (error) {
    watchSaving((failure) => {
      if (!failure && !isRead) readDatabase().catch(() => null);
    });
    throw error;
  }
}

async function readDatabase() {
  const stored = await readRecords();
  isRead = true;
  announce(stored.filter(accept));
}

function absorb(incoming) {
  const accepted = incoming.filter((record) => !isFile(record) && accept(record));
  save([...accepted, ...incoming.filter(isFile)]);
  announce(accepted);
}

function announce(changed) {
  if (changed.length) for (const listener of listeners) listener(changed);
}

function accept(record) {
  const { id, conversation } = record;
  if (!supersedes(record, records.get(id), records.get(conversation))) return false;
  if (endsConversation(record)) {
    for (const each of recordsOf(id)) records.delete(each.id);
    byConversation.delete(id);
  } else if (conversation) {
    if (!byConversation.has(conversation)) byConversation.set(conversation, new Map());
    byConversation.get(conversation).set(id, record);
  }
  records.set(id, record);
  return true;
}
