// Follows the server's status: closely while something shows it live, else now and then.

import { requestJson } from "./request.js";
import { clearNotice, showNotice } from "../ui/notices.js";

const CLOSE_MS = 1000;
const RELAXED_MS = 5000;

const listeners = new Set();
const reasonsToHurry = new Set();
let wake = () => {};

/** Returns the function that stops the calls. */
export function onStatus(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function hurry(reason, wanted) {
  if (wanted) reasonsToHurry.add(reason);
  else reasonsToHurry.delete(reason);
  if (wanted) wake();
}

export async function followStatus() {
  document.addEventListener("visibilitychange", () => wake());
  for (;;) {
    if (!document.hidden) await poll();
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, reasonsToHurry.size ? CLOSE_MS : RELAXED_MS);
    });
  }
}

async function poll() {
  try {
    const status = await requestJson("./");
    clearNotice("server");
    for (const listener of listeners) listener(status);
  } catch (error) {
    showNotice("server", error.message);
  }
}
