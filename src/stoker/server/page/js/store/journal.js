// A page that is closing cannot wait for the database. It leaves what is unsaved in local storage,
// which writes at once, and the next page takes it from there.

import { isFile } from "./database.js";
import { attempt } from "./preferences.js";
import { merge } from "./records.js";
import { saved, unsaved } from "./saving.js";
import { THIS_TAB } from "./tabs.js";

const PREFIX = "stoker:v2:unsaved:";

export function writeJournal() {
  const records = unsaved();
  if (!records.length) return;
  // The words go first, in case the files do not fit.
  for (const part of [records.filter((record) => !isFile(record)), records]) {
    attempt(() => localStorage.setItem(PREFIX + THIS_TAB, JSON.stringify(part)));
  }
}

export const replayJournals = () => takeFromLocalStorage(PREFIX, merge);

/** Each entry is removed once what `take` made of it is saved. One that it cannot read stays. */
export function takeFromLocalStorage(prefix, take) {
  const keys = (attempt(() => Object.keys(localStorage)) ?? []).filter((key) =>
    key.startsWith(prefix),
  );
  for (const key of keys) {
    const text = localStorage.getItem(key);
    attempt(() => {
      take(JSON.parse(text));
      saved().then(() => localStorage.getItem(key) === text && localStorage.removeItem(key));
    });
  }
}
