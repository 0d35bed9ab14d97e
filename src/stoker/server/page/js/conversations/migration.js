// Brings in the first format, which kept each conversation as one list in local storage.
//
// A message's id comes from the words up to it. So two tabs that migrate at once agree, and if a
// tab of the old page saves the conversation again, only what is new is added.

import { settingOf, storeSettings } from "../settings/values.js";
import { takeFromLocalStorage } from "../store/journal.js";
import { merge } from "../store/records.js";
import { headOf } from "./conversations.js";
import { fieldsOf } from "./fields.js";

export function migrate() {
  takeFromLocalStorage("stoker:v1:conversation:", migrateConversation);
  takeFromLocalStorage("stoker:v1:settings", migrateSettings);
}

function migrateSettings(values) {
  const isNew = ([name, value]) => value && typeof value === "string" && !settingOf(name);
  storeSettings(Object.fromEntries(Object.entries(values).filter(isNew)));
}

function migrateConversation({ id, messages, updated }) {
  if (typeof id !== "string" || !Number.isFinite(updated))
    throw new TypeError("Not a conversation");
  let leaf;
  const records = messages.map((message, index) => {
    const parent = leaf;
    const words = JSON.stringify([
      parent,
      message.role,
      message.content.toString(),
      message.reasoning,
    ]);
    leaf = `${id}:${index}:${hash(words)}`;
    const place = { id: leaf, kind: "message", conversation: id, parent };
    return { ...fieldsOf(message), ...place, created: updated, changed: updated };
  });
  merge([...records, headOf(id, { leaf, updated, changed: updated })]);
}

/** FNV-1a. */
function hash(text) {
  let value = 0x811c9dc5;
  for (let at = 0; at < text.length; at++)
    value = Math.imul(value ^ text.charCodeAt(at), 0x01000193);
  return (value >>> 0).toString(36);
}
