// One model in the models view: what it is, its state, and its buttons.

import { request } from "../api/request.js";
import { button, element, patchChildren, showText } from "../ui/dom.js";
import { bytes, percent } from "../ui/format.js";
import { act, problemLine } from "./rows.js";
import { UNKNOWN, badge, contextOf, joined, kindOf, stateOf } from "./words.js";

export function modelRow(id) {
  let model;
  const facts = element("p");
  const reason = element("p", { className: "reason" });
  const problem = problemLine();
  // One button for both, which so keeps the focus when the model's state changes.
  const toggle = button("", () => act(toggle, problem, () => loadOrUnload(model)));
  const { remove, question } = deletion(id, problem);
  const about = element("div", { className: "about" }, element("h3", {}, id), facts, reason);
  const buttons = element("div", { className: "buttons" }, remove, toggle);
  const parts = [about, buttons, question, problem];

  function show(latest, mayManage) {
    if (latest.loaded && !model?.loaded) showText(problem, "");
    model = latest;
    showFacts(stateOf(model), passingFact(model));
    showText(reason, model.reason);
    showText(toggle, model.reason ? "" : model.loaded ? "Unload" : "Load");
    toggle.ariaDisabled = String(model.loaded ? !mayManage : model.state !== "unloaded");
    toggle.title = model.loaded && !mayManage ? "This page may not manage models" : "";
    remove.hidden = !mayManage || model.owned_by === "local";
    if (remove.hidden) question.hidden = true;
  }

  function showFacts(state, more) {
    const size = model.size_bytes && `${bytes(model.size_bytes)} on disk`;
    const text = joined(kindOf(model), size, contextOf(model), more);
    patchChildren(facts, [badge(state), new Text(text)]);
  }

  const node = element("li", { className: "card", ariaLabel: id }, ...parts);
  return { node, show, forget: () => showFacts(UNKNOWN) };
}

function passingFact({ load_progress, memory_bytes, unloads_in_seconds }) {
  if (unloads_in_seconds === 0) return "unloads when its requests end";
  if (load_progress) return `${percent(load_progress)} prepared`;
  return memory_bytes && `${bytes(memory_bytes)} in memory`;
}

// With no prompt, this route does nothing else.
const loadOrUnload = ({ id, loaded }) =>
  request("api/generate", { json: { model: id, ...(loaded && { keep_alive: 0 }) } });

/** The button that deletes a model, and the question that it asks first. */
function deletion(id, problem) {
  const erase = () => request("api/delete", { method: "DELETE", json: { model: id } });
  const remove = button("Delete", ask, "quiet");
  const keep = button("Keep", dismiss);
  const question = element(
    "div",
    { className: "question", role: "group", ariaLabel: `Delete ${id}?`, hidden: true },
    element("p", {}, "Delete its files? To use it again, you would have to download it."),
    button("Delete files", confirm, "danger"),
    keep,
  );
  question.onkeydown = ({ key }) => key !== "Escape" || dismiss();

  function ask() {
    question.hidden = false;
    keep.focus();
  }

  function dismiss() {
    question.hidden = true;
    remove.focus();
  }

  function confirm() {
    dismiss();
    act(remove, problem, erase);
  }

  return { remove, question };
}
