// Records in IndexedDB. Files are kept apart, as they are large and are read only when needed.

import { openDB } from "../../vendor/idb/index.js";

const VERSION = 2; // The first format was in local storage.
const STORES = ["records", "files"];
const OWNER = "conversation";

const lossWatchers = new Set();
let opening = null;

/** It is called if the browser takes the database away, as when site data is cleared. */
export const watchForLoss = (watcher) => lossWatchers.add(watcher);

export const isFile = ({ kind }) => kind === "file";

export const endsConversation = (record) => record?.kind === "conversation" && record.deleted;

/** The later change wins, but no change brings back a deleted conversation. */
export const supersedes = (record, old, owner) =>
  !owner?.deleted && (!old || endsConversation(record) || record.changed > old.changed);

export const readRecords = async () => (await connection()).getAll("records");

export const readFile = async (id) => (await connection()).get("files", id);

/** Writes them, apart from those that another tab has outdated. */
export async function write(records) {
  const database = await connection();
  // On its own, as a full disk refuses any transaction that also adds something.
  for (const { id } of records.filter(endsConversation)) await purge(database, id);
  const transaction = database.transaction(STORES, "readwrite", { durability: "strict" });
  const ended = new Promise((resolve) => (transaction.oncomplete = transaction.onabort = resolve));
  const writes = records.map((record) => writeOne(transaction, record));
  const outcomes = await Promise.allSettled([transaction.done, ...writes, ended]);
  const failure = outcomes.find(({ status }) => status === "rejected");
  if (!failure) return;
  // Once it has run out of room, Firefox lets the next transaction only delete.
  await database.transaction(STORES, "readwrite").done;
  throw transaction.error ?? failure.reason;
}

async function writeOne(transaction, record) {
  const store = transaction.objectStore(isFile(record) ? "files" : "records");
  const [old, owner] = await Promise.all([
    store.get(record.id),
    record.conversation && transaction.objectStore("records").get(record.conversation),
  ]);
  if (supersedes(record, old, owner)) await store.put(record);
}

async function purge(database, conversation) {
  const transaction = database.transaction(STORES, "readwrite");
  const empty = async (store) => {
    const ids = await store.index(OWNER).getAllKeys(conversation);
    await Promise.all(ids.map((id) => store.delete(id)));
  };
  await Promise.all([
    transaction.done,
    ...STORES.map((name) => empty(transaction.objectStore(name))),
  ]);
}

function reportLoss() {
  for (const watcher of lossWatchers) watcher();
}

async function connection() {
  opening ??= openDB("stoker", VERSION, {
    upgrade(database) {
      for (const name of STORES) {
        database.createObjectStore(name, { keyPath: "id" }).createIndex(OWNER, OWNER);
      }
    },
    // An open connection would hold up a later release's upgrade.
    blocking(_, newVersion, event) {
      event.target.close();
      opening = null;
      if (newVersion === null) reportLoss();
    },
    terminated() {
      opening = null;
      reportLoss();
    },
  });
  try {
    return await opening;
  } catch (error) {
    opening = null;
    throw error;
  }
}
