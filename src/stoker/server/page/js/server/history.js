// The server's recent past, worked out from the differences between its counters.

export const WINDOW_SECONDS = 120;

const samples = [];
let previous = null;

export const total = (status, name) =>
  status.models.reduce((sum, model) => sum + (model[name] ?? 0), 0);

/** Returns the samples in the window, oldest first. */
export function record(status) {
  const time = performance.now() / 1000;
  // Over a moment, one token more or less would be a spike.
  if (previous && time - previous.time < 0.5) return samples;
  const perSecond = (name) =>
    previous ? growth(previous.status, status, name) / (time - previous.time) : 0;
  samples.push({
    time,
    generated: perSecond("tokens_generated"),
    computed: perSecond("prompt_tokens_computed"),
    reused: perSecond("prompt_tokens_reused"),
    running: total(status, "running"),
    waiting: total(status, "waiting"),
    memory: status.memory_bytes,
  });
  previous = { time, status };
  while (samples[1]?.time < time - WINDOW_SECONDS) samples.shift();
  return samples;
}

function growth(before, after, name) {
  return after.models.reduce((sum, model) => {
    const now = model[name] ?? 0;
    const then = before.models.find(({ id }) => id === model.id)?.[name] ?? 0;
    // A model's counters start again when it is loaded again.
    return sum + (now < then ? now : now - then);
  }, 0);
}
