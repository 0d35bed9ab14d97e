// The page's other tabs: telling them things, and whether one is still there.
//
// Web Locks would answer that, but they are missing over plain HTTP from another machine.

import { newId } from "./ids.js";

export const THIS_TAB = newId();

const ROLL_CALL_MS = 3000;

const channel = new BroadcastChannel("stoker:v2");
const silent = new Set();
/** The tabs in a roll call, and whether each has answered. */
const asked = new Map();
const watchers = new Set();

export const tell = (topic, value) => channel.postMessage({ from: THIS_TAB, topic, value });

export function hear(topic, listener) {
  channel.addEventListener("message", ({ data }) => data.topic === topic && listener(data.value));
}

/** True until the tab misses a roll call. Watchers are told when it is worth asking again. */
export function isAlive(tab) {
  if (tab !== THIS_TAB && !silent.has(tab) && !asked.has(tab)) callRoll(tab);
  return !silent.has(tab);
}

export const watchTabs = (watcher) => watchers.add(watcher);

function callRoll(tab) {
  asked.set(tab, false);
  tell("roll call", tab);
  setTimeout(() => {
    if (!asked.get(tab)) silent.add(tab);
    asked.delete(tab);
    for (const watcher of watchers) watcher();
  }, ROLL_CALL_MS);
}

hear("roll call", (tab) => tab === THIS_TAB && tell("here"));
channel.addEventListener("message", ({ data: { from } }) => {
  if (asked.has(from)) asked.set(from, true);
  if (silent.delete(from)) for (const watcher of watchers) watcher();
});
