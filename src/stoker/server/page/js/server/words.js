// How models and their states are put, in both views.

import { element } from "../ui/dom.js";
import { bytes, count, percent } from "../ui/format.js";

const TASKS = {
  generation: "Language model",
  embedding: "Embeddings",
  rerank: "Reranking",
  transcription: "Speech to text",
};
const STATES = {
  unloaded: { text: "Not loaded", tone: "idle" },
  loading: { text: "Loading", tone: "changing" },
  ready: { text: "Ready", tone: "good" },
  stuck: { text: "Stuck", tone: "bad" },
  restarting: { text: "Restarting", tone: "bad" },
  broken: { text: "Broken", tone: "bad" },
};
const BUSY = { text: "Busy", tone: "busy" };

/** The state of anything while the server is silent. */
export const UNKNOWN = { text: "Unknown", tone: "idle" };

/** The models that are served, and then the broken ones with their `reason`. */
export function allModels({ models, broken }) {
  const faulty = Object.entries(broken).map(([id, reason]) => ({ id, reason, state: "broken" }));
  return [...models, ...faulty];
}

export const stateOf = ({ state, running }) =>
  state === "ready" && running ? BUSY : STATES[state];

export const badge = ({ text, tone }) => element("span", { className: `state ${tone}` }, text);

export function kindOf({ task, parent, size_bytes }) {
  if (!parent) return TASKS[task];
  return `${size_bytes === null ? "Preset" : "Adapter"} of ${parent}`;
}

export const contextOf = (model) =>
  model.context_length && `context ${count(model.context_length)}`;

export const joined = (...facts) => facts.filter(Boolean).join(" · ");

export const bytesOf = ({ completed, total }) =>
  `${bytes(completed)} of ${bytes(total)} (${percent(completed / total)})`;
