// The server's recent past, worked out from the differences between its counters.

export const WINDOW_SECONDS = 120;
/** Polls are closer than this, unless the computer has slept. */
const LONGEST_STEP_SECONDS = 10;
/** Over a moment, one token more or less would be a spike. */
const SHORTEST_STEP_SECONDS = 0.5;

const samples = [];
let previous = null;

// Not `performance.now`, which may stand still while the computer sleeps.
export const now = () => Date.now() / 1000;

export const total = (status, name) =>
  status.models.reduce((sum, model) => sum + (model[name] ?? 0), 0);

/** Requests that wait for the start belong to no model yet. */
export const waiting = (status) => total(status, "waiting") + (status.starting?.waiting ?? 0);

/** The samples in the window, oldest first. One that is `afterGap` has no rates. */
export function recent() {
  while ((samples[1] ?? samples[0])?.time < now() - WINDOW_SECONDS) samples.shift();
  return samples;
}

export function record(status, afterGap) {
  const time = now();
  const before = !afterGap && leadsTo(status, time) ? previous : null;
  if (before && time - before.time < SHORTEST_STEP_SECONDS) return;
  const perSecond = (name) => before && growth(before.status, status, name) / (time - before.time);
  samples.push({
    time,
    afterGap: !before,
    generated: perSecond("tokens_generated"),
    computed: perSecond("prompt_tokens_computed"),
    reused: perSecond("prompt_tokens_reused"),
    running: total(status, "running"),
    waiting: waiting(status),
    memory: status.memory_bytes,
  });
  previous = { time, status };
}

// A server may restart between two polls, and neither of them fail.
function leadsTo(status, time) {
  if (previous?.status.started_at !== status.started_at) return false;
  return previous.time <= time && time < previous.time + LONGEST_STEP_SECONDS;
}

function growth(before, after, name) {
  return after.models.reduce((sum, model) => {
    const latest = model[name] ?? 0;
    const earlier = before.models.find(({ id }) => id === model.id)?.[name] ?? 0;
    // A model's counters start again when it is loaded again.
    return sum + (latest < earlier ? latest : latest - earlier);
  }, 0);
}
