// The live view of the server.

import { onSilence, onStatus } from "../api/status.js";
import { byId, element, patchChildren } from "../ui/dom.js";
import { bytes, count, percent, rate } from "../ui/format.js";
import { chartCard } from "./chart.js";
import { now, recent, record, total, waiting } from "./history.js";
import { announceStart } from "./starting.js";
import { UNKNOWN, allModels, badge, contextOf, joined, kindOf, stateOf } from "./words.js";

const NO_FIGURE = "–";
const perSecond = (value) => `${count(value)} tokens/s`;

/** `headline` gives a card's figure and the words after it, from a status and its sample. */
const CHARTS = [
  {
    title: "Throughput",
    series: { generated: "Generated" },
    least: 10,
    format: perSecond,
    headline: (status, { generated }) => [
      generated === null ? NO_FIGURE : rate(generated),
      `tokens/s, ${count(total(status, "tokens_generated"))} so far`,
    ],
  },
  {
    title: "Cache hits",
    series: { reused: "Reused", computed: "Computed" },
    least: 50,
    format: perSecond,
    headline(status) {
      const reused = total(status, "prompt_tokens_reused");
      const prompts = reused + total(status, "prompt_tokens_computed");
      return [percent(prompts && reused / prompts), `of ${count(prompts)} prompt tokens reused`];
    },
  },
  {
    title: "Queue",
    series: { running: "Running", waiting: "Waiting" },
    least: 2,
    format: (value) => `${value} requests`,
    headline: (status) => [
      count(total(status, "running")),
      `running, ${count(waiting(status))} waiting`,
    ],
  },
  {
    title: "Memory",
    series: { memory: "In use" },
    least: 2 ** 28,
    format: bytes,
    headline: (status) => [bytes(status.memory_bytes), "with the models' workers"],
  },
];

const charts = element("div", { id: "charts" });
const workers = element("div", { id: "workers" });
let models = [];

export function startLiveView() {
  byId("live").append(charts, workers);
  onStatus(showStatus);
  onSilence(showSilence);
  announceStart();
}

function showStatus(status, afterGap) {
  record(status, afterGap);
  const latest = recent().at(-1);
  drawCharts(latest.time, (chart) => chart.headline(status, latest));
  models = allModels(status);
  patchChildren(workers, models.map(modelRow));
}

function showSilence() {
  drawCharts(now(), () => [NO_FIGURE, "no word from the server"]);
  patchChildren(
    workers,
    models.map((model) => row(model.id, UNKNOWN, kindOf(model))),
  );
}

function drawCharts(end, headlineOf) {
  const past = { samples: recent(), end };
  patchChildren(
    charts,
    CHARTS.map((chart) => chartCard(chart, past, headlineOf(chart))),
  );
}

function modelRow(model) {
  const about = model.reason ?? joined(kindOf(model), contextOf(model));
  return row(model.id, stateOf(model), about, model.loaded ? inUse(model) : loading(model));
}

function inUse(model) {
  const { memory_bytes, memory_reserved_bytes, kv_tokens_used, kv_tokens_total } = model;
  return [
    memory_reserved_bytes && share("Memory", memory_bytes, memory_reserved_bytes, bytes),
    kv_tokens_total && share("Cached tokens", kv_tokens_used, kv_tokens_total, count),
  ];
}

function loading({ memory_bytes, load_progress }) {
  if (!memory_bytes) return [];
  const bar = load_progress ? { value: load_progress } : {};
  const name = load_progress ? `Preparing the weights, ${percent(load_progress)}` : "Memory so far";
  return [gauge(name, bytes(memory_bytes), bar)];
}

function row(id, state, about, gauges = []) {
  const name = element("div", {}, element("h3", {}, id), element("p", {}, badge(state), about));
  const bars = element("div", { className: "gauges" }, ...gauges);
  return element("section", { className: "card model", ariaLabel: id }, name, bars);
}

const share = (name, value, max, format) =>
  gauge(name, `${format(value)} of ${format(max)}`, { max, value });

function gauge(name, figure, bar) {
  const texts = [name, figure].map((text) => element("span", {}, text));
  return element("label", { className: "gauge" }, ...texts, element("progress", bar));
}
