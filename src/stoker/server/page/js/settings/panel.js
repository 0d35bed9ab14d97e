// The settings panel, and the part of a request that it describes.

import { onChange } from "../store/records.js";
import { byId, element, showText } from "../ui/dom.js";
import { parseNumber } from "./numbers.js";
import { chosenModel, modelOnceKnown } from "./picker.js";
import { parseSchema } from "./schema.js";
import { canUndoReset, resetSettings, settingOf, storeSettings, undoReset } from "./values.js";

const NUMBERS = {
  temperature: { min: 0, max: 100 },
  top_p: { min: 0, max: 1 },
  min_p: { min: 0, max: 1 },
  repetition_penalty: { min: 0.01, max: 100 },
  max_tokens: { whole: true, min: 1 },
  top_k: { whole: true, min: 0 },
  thinking_budget: { whole: true, min: 0 },
  seed: { whole: true },
};

const form = byId("settings");
const fields = [...form.elements].filter((field) => field.name);

export function startSettings() {
  for (const field of fields) {
    const problem = element("p", { className: "problem", role: "alert", hidden: true });
    problem.id = `${field.name}-problem`;
    field.setAttribute("aria-describedby", problem.id);
    field.labels[0].after(problem);
    field.oninput = () => storeSettings({ [field.name]: field.value });
    field.onchange = () => check(field);
  }
  addEventListener("touchstart", onlyCloseOnTap);
  form.onsubmit = (event) => event.preventDefault();
  byId("reset").onclick = () => resetSettings(fields.map(({ name }) => name));
  byId("undo-reset").onclick = () => {
    undoReset();
    byId("reset").focus();
  };
  onChange((records) => records.some(({ kind }) => kind === "setting") && draw());
  draw();
}

/** The request's settings, or null after opening the panel at the one that is wrong. */
export function readSettings() {
  const [wrong] = fields.filter((field) => !check(field));
  if (wrong) {
    form.togglePopover(true);
    wrong.focus();
    problemOf(wrong).scrollIntoView({ block: "nearest" });
    return null;
  }
  const given = fields.filter(isSet).map((field) => [field.name, parse(field)]);
  const { system, schema, ...sampling } = Object.fromEntries(given);
  const format = { type: "json_schema", json_schema: { name: "reply", strict: true, schema } };
  const options = { ...sampling, ...(schema && { response_format: format }) };
  return { model: chosenModel(), modelOnceKnown, system, options };
}

/** A tap beside the panel closes it, and would then press what is there. */
function onlyCloseOnTap({ target }) {
  if (!form.matches(":popover-open") || target.closest("#settings, dialog")) return;
  const close = (event) => {
    if (!event.cancelable) return; // It became a scroll.
    event.preventDefault();
    form.togglePopover(false);
  };
  target.addEventListener("touchend", close, { once: true });
}

function draw() {
  for (const field of fields) {
    const value = settingOf(field.name);
    if (field.value !== value) field.value = value;
    // A problem goes as soon as it is mended, but none is raised in the middle of typing.
    if (field.ariaInvalid === "true") check(field);
  }
  byId("open-settings").classList.toggle("changed", fields.some(isSet));
  byId("undo-reset").hidden = !canUndoReset();
}

const isSet = (field) => field.value.trim();

const problemOf = (field) => byId(`${field.name}-problem`);

function parse({ name, value }) {
  if (name in NUMBERS) return parseNumber(value, NUMBERS[name]);
  return name === "schema" ? parseSchema(value) : value;
}

function check(field) {
  let problem = "";
  try {
    if (isSet(field)) parse(field);
  } catch (error) {
    problem = `${field.labels[0].firstChild.textContent}: ${error.message}`;
  }
  showText(problemOf(field), problem);
  field.ariaInvalid = Boolean(problem);
  return !problem;
}
