// Downloading a model by its name. The server goes on for as long as this page stays connected.

import { readLines, request } from "../api/request.js";
import { refreshStatus } from "../api/status.js";
import { button, element, showText } from "../ui/dom.js";
import { problemLine } from "./rows.js";
import { bytesOf } from "./words.js";

const HUB_NAME = /^[\w.-]+\/[\w.-]+([:@].*)?$/;

const field = element("input", {
  id: "download-name",
  placeholder: "owner/repo:Q4_K_M or model:tag",
  required: true,
  pattern: ".*\\S.*",
  autocomplete: "off",
  autocapitalize: "none",
  spellcheck: false,
});
const submit = element("button", { className: "primary" }, "Download");
const bar = element("progress", { ariaLabel: "Download" });
const amount = element("p");
const cancel = button("Cancel", () => running.abort());
const progress = element("div", { className: "progress", hidden: true }, amount, bar, cancel);
const outcome = element("p", { role: "status" });
const problem = problemLine();
// One at a time, as each takes one of the six connections that a browser allows.
let running = null;

export function downloadForm() {
  addEventListener("beforeunload", (event) => running && event.preventDefault());
  return element(
    "form",
    { id: "download", className: "card", onsubmit },
    element("label", { htmlFor: field.id }, "Download a model"),
    element("p", {}, "By its name on Hugging Face or in Ollama's registry."),
    element("div", { className: "entry" }, field, submit),
    progress,
    outcome,
    problem,
  );
}

export const isDownloading = () => running !== null;

async function onsubmit(event) {
  event.preventDefault();
  if (running) return;
  const name = field.value.trim();
  const { signal } = begin(name);
  try {
    await pull(name, signal);
    await refreshStatus();
    outcome.textContent = `Downloaded ${name}.`;
    if (field.value.trim() === name) field.value = "";
  } catch (error) {
    if (signal.aborted) outcome.textContent = `Stopped. To resume, download ${name} again.`;
    else showText(problem, error.message);
  }
  end();
}

function begin(name) {
  outcome.textContent = "";
  showText(problem, "");
  amount.textContent = `Looking for ${name}`;
  bar.removeAttribute("value");
  progress.hidden = false;
  submit.ariaDisabled = "true";
  return (running = new AbortController());
}

function end() {
  if (document.activeElement === cancel) field.focus();
  progress.hidden = true;
  submit.ariaDisabled = null;
  running = null;
}

async function pull(name, signal) {
  // As to `stoker pull`, `owner/repo` is on the hub. The route would look in Ollama's registry.
  const model = HUB_NAME.test(name) ? `hf://${name}` : name;
  const files = new Map();
  for await (const line of readLines(await request("api/pull", { json: { model }, signal }))) {
    const report = JSON.parse(line);
    if (report.error) throw new Error(report.error);
    if (report.status === "success") return;
    if (report.total) showProgress(name, [...files.set(report.digest, report).values()]);
  }
}

function showProgress(name, files) {
  const sum = (key) => files.reduce((bytes, file) => bytes + file[key], 0);
  const [completed, total] = [sum("completed"), sum("total")];
  amount.textContent = `${name}: ${bytesOf({ completed, total })}`;
  bar.value = completed / total;
}
