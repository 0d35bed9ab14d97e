// A message or a draft lists its attachments by `id`, `name` and `kind`: text, picture or recording.
// A recording holds its transcript. What they hold is stored apart, and edits of a message share it.

import { deleteFile, findFile, loadFile, saveFile } from "../store/files.js";
import { newId } from "../store/ids.js";
import { recordsOf } from "../store/records.js";

export function storeAttachment(conversation, { name, kind, data }) {
  const id = newId();
  if (data !== undefined) saveFile(id, conversation, data);
  return { id, name, kind };
}

/** Each with its `data`, which is undefined if the browser had no room for it. */
export const withData = (attachments = []) =>
  Promise.all(attachments.map(async (each) => ({ ...each, data: await loadFile(each.id) })));

/** Deletes those that nothing lists any longer. Resolves to the function that undoes that. */
export async function releaseAttachments(conversation, attachments = []) {
  const files = await Promise.all(attachments.map(({ id }) => findFile(id)));
  const listed = new Set(
    recordsOf(conversation).flatMap((record) => record.attachments?.map(({ id }) => id) ?? []),
  );
  const undoings = files.filter((file) => file && !listed.has(file.id)).map(deleteFile);
  return () => undoings.forEach((undo) => undo());
}
