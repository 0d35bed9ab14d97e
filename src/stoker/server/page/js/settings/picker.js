// The model picker. Each tab has its own choice, which changes only if the page says so.

import { onStatus } from "../api/status.js";
import { load, save } from "../store/preferences.js";
import { byId, patchChildren } from "../ui/dom.js";
import { clearNotice, showNotice } from "../ui/notices.js";

const picker = byId("model");
let chosen = load("model", "sessionStorage") ?? load("model");
let served = null;
const filled = Promise.withResolvers();

/** Undefined until the server has named its models, or if none is a language model. */
export const chosenModel = () => picker.value || undefined;

export const modelOnceKnown = () => filled.promise.then(chosenModel);

export function startPicker() {
  picker.onchange = () => pick(picker.value);
  onStatus((status) => {
    const models = status.models.filter(({ task }) => task === "generation");
    const isWanted = ({ id, state }) => (chosen ? id === chosen : state !== "unloaded");
    if (status.status === "starting" && !models.some(isWanted)) return;
    const isFirst = !served;
    served = models;
    if (!isServed(chosen) && likeliest() && (isFirst || !chosen)) standIn();
    draw();
    filled.resolve();
  });
}

const isServed = (id) => served.some((model) => model.id === id);

const inState = (wanted) => served.find(({ state }) => state === wanted);

const likeliest = () => (inState("ready") ?? inState("loading") ?? served[0])?.id;

/** For a page that has just opened. Later, someone may be about to send. */
function standIn() {
  if (chosen) {
    const text = `${chosen} is no longer served, so ${likeliest()} is chosen.`;
    showNotice("model changed", text, { calm: true, dismissible: true });
    save("model", likeliest());
  }
  chosen = likeliest();
  save("model", chosen, "sessionStorage");
}

function pick(id) {
  chosen = id;
  save("model", id);
  save("model", id, "sessionStorage");
  clearNotice("model changed");
  draw();
}

function draw() {
  const options = served.map(({ id }) => new Option(id, id));
  if (!chosen) options.push(new Option("No language model", ""));
  if (chosen && !isServed(chosen)) {
    options.unshift(new Option(`${chosen} (not served)`, chosen));
    const other = likeliest();
    const actions = other ? { [`Use ${other}`]: () => pick(other) } : {};
    showNotice("model gone", `${chosen} is no longer served.`, { actions });
  } else {
    clearNotice("model gone");
  }
  patchChildren(picker, options);
  if (picker.value !== (chosen ?? "")) picker.value = chosen ?? "";
}
