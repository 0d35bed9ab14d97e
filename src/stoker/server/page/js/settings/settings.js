// The model picker and the settings panel, and the request that they describe.

import { byId, element, patchChildren, showText } from "../ui/dom.js";
import { onStatus } from "../api/status.js";
import { forget, load, save } from "../store/storage.js";

const form = byId("settings");
const picker = byId("model");
const fields = [...form.elements].filter((field) => field.name);

export function startSettings() {
  const saved = load("settings") ?? {};
  for (const field of fields) field.value = saved[field.name] ?? "";
  markIfChanged();
  form.oninput = () => {
    save("settings", Object.fromEntries(new FormData(form)));
    markIfChanged();
  };
  form.onreset = () => {
    forget("settings");
    setTimeout(markIfChanged); // The fields are cleared after this event.
  };
  picker.onchange = () => save("model", picker.value);
  onStatus(offerModels);
}

/** The request's settings, or null after opening the panel to show what is wrong with them. */
export function readSettings() {
  try {
    const given = fields.filter(isSet).map((field) => [field.name, parse(field)]);
    const { system, schema, ...sampling } = Object.fromEntries(given);
    const format = { type: "json_schema", json_schema: { name: "reply", strict: true, schema } };
    const options = { ...sampling, ...(schema && { response_format: format }) };
    return { model: picker.value || undefined, system, options };
  } catch (problem) {
    form.togglePopover(true);
    showText(byId("settings-problem"), problem.message);
    problem.cause.focus();
    return null;
  }
}

export function requestBody({ model, system, options }, messages) {
  const turns = messages
    .filter((message) => message.content)
    .map(({ role, content, reasoning }) => ({
      role,
      content,
      ...(reasoning && { reasoning_content: reasoning }),
    }));
  const opening = system ? [{ role: "system", content: system }] : [];
  return { model, messages: [...opening, ...turns], ...options };
}

const isSet = (field) => field.value.trim() || field.validity.badInput;

function parse(field) {
  const refuse = (why) =>
    new Error(`${field.labels[0].firstChild.textContent}: ${why}`, { cause: field });
  if (!field.validity.valid) throw refuse(field.validationMessage);
  if (field.type === "number") return field.valueAsNumber;
  if (field.name !== "schema") return field.value;
  let schema;
  try {
    schema = JSON.parse(field.value.trim());
  } catch (error) {
    throw refuse(error.message);
  }
  if (!field.value.trim().startsWith("{")) throw refuse('Write an object, such as {"type": "array"}.');
  return schema;
}

function markIfChanged() {
  byId("open-settings").classList.toggle("changed", fields.some(isSet));
  showText(byId("settings-problem"), "");
}

function offerModels(status) {
  const models = status.models.filter((model) => model.task === "generation");
  const named = (id) => models.find((model) => model.id === id);
  const chosen =
    named(picker.value) ?? named(load("model")) ?? models.find((each) => each.loaded) ?? models[0];
  const options = models.map(({ id }) => new Option(id, id));
  const none = element("option", { value: "" }, "No language model");
  patchChildren(picker, options.length ? options : [none]);
  picker.value = chosen?.id ?? "";
}
