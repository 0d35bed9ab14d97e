// What attachments hold: text, or a picture as a data URL. A file never changes.

import { readFile } from "./database.js";
import { merge, stubOf } from "./records.js";
import { findUnsaved } from "./saving.js";

export function saveFile(id, conversation, data) {
  merge([{ id, kind: "file", conversation, changed: Date.now(), data }]);
}

/** Its record. Undefined if it was deleted, cannot be read, or the browser never had room for it. */
export async function findFile(id) {
  const file = findUnsaved(id) ?? (await readFile(id).catch(() => undefined));
  return file?.deleted ? undefined : file;
}

export const loadFile = async (id) => (await findFile(id))?.data;

/** Returns the function that undoes it. Neither asks the clock, which may have been put back. */
export function deleteFile(file) {
  merge([{ ...stubOf(file), changed: file.changed + 1 }]);
  return () => merge([{ ...file, changed: file.changed + 2 }]);
}
