// Records on their way to the database. Each waits here until it is written, however long that is.

import { endsConversation, write } from "./database.js";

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
    queue.set(record.id, record);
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
    const served = waiting.length;
    const failure = await writeQueue();
    if (!failure)
      for (const resolve of waiting.splice(0, queue.size ? served : Infinity)) resolve();
    for (const watcher of watchers) watcher(failure);
    await new Promise((resolve) =>
      setTimeout(resolve, failure ? PAUSE_AFTER_FAILURE_MS : PAUSE_MS),
    );
  }
  running = false;
}

/** A file that does not fit must not keep out the words that do. */
async function writeQueue() {
  const isFile = (record) => record.kind === "file" && !record.deleted;
  const all = unsaved();
  const batches = [
    all.filter((each) => !isFile(each)),
    ...all.filter(isFile).map((file) => [file]),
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
