// Records on their way to the database. Each waits here until it is written, however long that is.

import { endsConversation, isFile, supersedes, write } from "./database.js";

const PAUSE_MS = 1000;
const PAUSE_AFTER_FAILURE_MS = 3000;

const queue = new Map();
const watchers = new Set();
const waiting = [];
let running = false;

export const unsaved = () => [...queue.values()];

export const findUnsaved = (id) => queue.get(id);

/** After each attempt, it is given the error that left something unsaved, or null. */
export const watchSaving = (watcher) => watchers.add(watcher);

/** Resolves once all that is queued now has been written. */
export const saved = () =>
  new Promise((resolve) => (queue.size ? waiting.push(resolve) : resolve()));

export function save(records) {
  for (const record of records) {
    if (endsConversation(record)) dropAllOf(record.id);
    if (supersedes(record, queue.get(record.id))) queue.set(record.id, record);
  }
  if (!running) keepWriting();
}

function dropAllOf(conversation) {
  for (const record of queue.values()) {
    if (record.conversation === conversation) queue.delete(record.id);
  }
}

async function keepWriting() {
  running = true;
  await null; // So that what one action changes is written together.
  while (queue.size) {
    const waitingBefore = waiting.length;
    const failure = await writeQueue();
    if (!failure) {
      // Those who came during the write may be waiting for what is still queued.
      const served = waiting.splice(0, queue.size ? waitingBefore : waiting.length);
      for (const resolve of served) resolve();
    }
    for (const watcher of watchers) watcher(failure);
    await new Promise((resolve) =>
      setTimeout(resolve, failure ? PAUSE_AFTER_FAILURE_MS : PAUSE_MS),
    );
  }
  running = false;
}

/** A file that does not fit must not keep out the words that do. */
async function writeQueue() {
  const isLarge = (record) => isFile(record) && !record.deleted;
  const all = unsaved();
  const batches = [
    all.filter((each) => !isLarge(each)),
    ...all.filter(isLarge).map((file) => [file]),
  ];
  let failure = null;
  for (const batch of batches) {
    try {
      await write(batch);
      for (const record of batch) if (queue.get(record.id) === record) queue.delete(record.id);
    } catch (error) {
      failure ??= error;
    }
  }
  return failure;
}
