// What attachments hold: text, or a picture as a data URL. A file never changes.

import { readFile } from "./database.js";
import { findUnsaved, save } from "./saving.js";

// Later than any stub of it, so that a deletion can be undone.
let lastChange = 0;
const now = () => (lastChange = Math.max(Date.now(), lastChange + 1));

export function saveFile(id, conversation, data) {
  save([{ id, kind: "file", conversation, changed: now(), data }]);
}

export function deleteFile(id, conversation) {
  save([{ id, kind: "file", conversation, changed: now(), deleted: true }]);
}

/** Undefined if the browser never had room for it. */
export async function loadFile(id) {
  return (findUnsaved(id) ?? (await readFile(id).catch(() => null)))?.data;
}
