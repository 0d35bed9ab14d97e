// Follows the server's status: closely while something shows it live, else now and then.

import { requestJson } from "./request.js";
import { clearNotice, showNotice } from "../ui/notices.js";

const CLOSE_MS = 1000;
const RELAXED_MS = 5000;
/** A status that takes longer is late, and `/health` has as long again to show a sign of life. */
const PATIENCE_MS = 3000;
/** After this long, the last status is too old to show even if the server lives. */
const STALE_MS = 15_000;

const listeners = new Set();
const silenceListeners = new Set();
const reasonsToHurry = new Set();
const awaitingPoll = [];
let wake = () => {};
let afterGap = true;

/**
 * The listener's second argument says that the server went unwatched before this status.
 * Returns the function that stops the calls.
 */
export function onStatus(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** The listener is called whenever the last status may no longer be true. Returns as above. */
export function onSilence(listener) {
  silenceListeners.add(listener);
  return () => silenceListeners.delete(listener);
}

export function hurry(reason, wanted) {
  if (wanted) reasonsToHurry.add(reason);
  else reasonsToHurry.delete(reason);
  if (wanted) wake();
}

/** Resolves once the listeners know of all that has happened until now. */
export function refreshStatus() {
  wake();
  return new Promise((resolve) => awaitingPoll.push(resolve));
}

export async function followStatus() {
  document.addEventListener("visibilitychange", () => wake());
  for (;;) {
    const awaiting = awaitingPoll.splice(0);
    if (document.hidden) fallSilent();
    else await poll();
    for (const resolve of awaiting) resolve();
    if (!awaitingPoll.length) await rest();
  }
}

function rest() {
  return new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, reasonsToHurry.size ? CLOSE_MS : RELAXED_MS);
  });
}

async function poll() {
  try {
    const status = await fetchStatus();
    clearNotice("server");
    for (const listener of listeners) listener(status, afterGap);
    afterGap = false;
  } catch (error) {
    showNotice("server", error.message);
    fallSilent();
  }
}

// A plain timeout would also count time at the key dialog, and blame a server that is only busy.
async function fetchStatus() {
  const attempt = new AbortController();
  const stale = setTimeout(fallSilent, STALE_MS);
  const late = setInterval(async () => {
    afterGap = true;
    if (!(await showsLife())) attempt.abort();
  }, PATIENCE_MS);
  try {
    return await requestJson("./", { signal: attempt.signal });
  } finally {
    clearTimeout(stale);
    clearInterval(late);
  }
}

// Any answer will do. It needs no key, and waits for neither a disk nor a worker.
function showsLife() {
  const options = { method: "HEAD", cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) };
  return fetch("health", options).then(
    () => true,
    () => false,
  );
}

function fallSilent() {
  afterGap = true;
  for (const listener of silenceListeners) listener();
}
