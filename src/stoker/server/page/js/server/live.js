// The live view of the server.

import { chartCard } from "./chart.js";
import { byId, element, patchChildren } from "../ui/dom.js";
import { bytes, count, percent, rate } from "../ui/format.js";
import { record, total } from "./history.js";
import { onStatus } from "../api/status.js";

const TASKS = {
  generation: "Language model",
  embedding: "Embeddings",
  rerank: "Reranking",
  transcription: "Speech to text",
};
const STATES = {
  unloaded: "Not loaded",
  loading: "Loading",
  ready: "Ready",
  stuck: "Stuck",
  restarting: "Restarting",
};
const perSecond = (value) => `${count(value)} tokens/s`;
const THROUGHPUT = {
  title: "Throughput",
  series: { generated: "Generated" },
  least: 10,
  format: perSecond,
};
const CACHE = {
  title: "Cache hits",
  series: { reused: "Reused", computed: "Computed" },
  least: 50,
  format: perSecond,
};
const QUEUE = {
  title: "Queue",
  series: { running: "Running", waiting: "Waiting" },
  least: 2,
  format: (value) => `${value} requests`,
};
const MEMORY = { title: "Memory", series: { memory: "In use" }, least: 2 ** 28, format: bytes };

export function startLiveView() {
  byId("live").append(element("div", { id: "charts" }), element("div", { id: "models" }));
  onStatus((status) => {
    patchChildren(byId("charts"), charts(status, record(status)));
    const broken = Object.entries(status.broken).map(([id, reason]) => brokenRow(id, reason));
    patchChildren(byId("models"), [...status.models.map(modelRow), ...broken]);
  });
}

function charts(status, samples) {
  const now = samples.at(-1);
  const generated = count(total(status, "tokens_generated"));
  const reused = total(status, "prompt_tokens_reused");
  const prompts = reused + total(status, "prompt_tokens_computed");
  const hits = prompts ? percent(reused / prompts) : "0%";
  return [
    chartCard(THROUGHPUT, samples, rate(now.generated), `tokens/s, ${generated} so far`),
    chartCard(CACHE, samples, hits, `of ${count(prompts)} prompt tokens reused`),
    chartCard(QUEUE, samples, count(now.running), `running, ${count(now.waiting)} waiting`),
    chartCard(MEMORY, samples, bytes(now.memory), "with the models' workers"),
  ];
}

function modelRow(model) {
  const context = model.context_length && `context ${count(model.context_length)}`;
  const kind = model.parent ? `Adapter of ${model.parent}` : TASKS[model.task];
  const about = [kind, context].filter(Boolean).join(", ");
  return row(
    model.id,
    stateOf(model),
    about,
    model.memory_reserved_bytes && gauge("Memory", model.memory_bytes, model.memory_reserved_bytes, bytes),
    model.kv_tokens_total && gauge("Cached tokens", model.kv_tokens_used, model.kv_tokens_total, count),
  );
}

const brokenRow = (id, reason) => row(id, "Broken", reason);

const stateOf = ({ state, running }) => (state === "ready" && running ? "Busy" : STATES[state]);

function row(id, state, about, ...gauges) {
  const badge = element("span", { className: "state" }, state);
  badge.dataset.state = state;
  const name = element("div", {}, element("h3", {}, id), element("p", {}, badge, about));
  const bars = element("div", { className: "gauges" }, ...gauges);
  return element("section", { className: "card model", ariaLabel: id }, name, bars);
}

function gauge(name, value, max, format) {
  const figure = element("span", {}, `${format(value)} of ${format(max)}`);
  const bar = element("progress", { max, value });
  return element("label", { className: "gauge" }, element("span", {}, name), figure, bar);
}
