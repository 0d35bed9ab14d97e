// The batch jobs of this page's key, with their progress.

import { request, requestJson } from "../api/request.js";
import { button, element, patchChildren, showText } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { act, keepFocusNear, problemLine, rowList } from "./rows.js";
import { UNKNOWN, badge, joined } from "./words.js";

const MOST_SHOWN = 100;
const STATES = {
  in_progress: { text: "In progress", tone: "busy" },
  cancelling: { text: "Cancelling", tone: "changing" },
  completed: { text: "Completed", tone: "good" },
  cancelled: { text: "Cancelled", tone: "idle" },
  expired: { text: "Expired", tone: "bad" },
};
const PAUSED = { text: "Paused", tone: "bad" };
const DATES = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const list = rowList("Batch jobs", batchRow);
const remark = element("p", { className: "remark", hidden: true });
const listProblem = problemLine();
let isAsking = false;

export const batchesSection = () =>
  element("section", {}, element("h2", {}, "Batch jobs"), listProblem, list.node, remark);

export const forgetBatches = list.forget;

export async function refreshBatches() {
  if (isAsking) return;
  isAsking = true;
  try {
    const { data, has_more } = await requestJson(`v1/batches?limit=${MOST_SHOWN}`);
    list.show(data);
    showText(remark, remarkOn(data, has_more));
    showText(listProblem, "");
  } catch (error) {
    list.forget();
    // If the server is silent, the notice above says so already.
    showText(listProblem, error.status ? error.message : "");
  }
  isAsking = false;
}

function remarkOn(batches, hasMore) {
  if (!batches.length) return "None yet. Jobs sent to the Batch API appear here.";
  return hasMore ? `These are the ${MOST_SHOWN} newest.` : "";
}

function batchRow(id) {
  const facts = element("p");
  const notes = element("p");
  const reason = element("p", { className: "reason" });
  const bar = element("progress", { ariaLabel: "Requests done" });
  const problem = problemLine();
  const stop = () => request(`v1/batches/${encodeURIComponent(id)}/cancel`, { method: "POST" });
  const cancel = button("Cancel", () => act(cancel, problem, stop));
  const about = element("div", { className: "about" }, element("h3", {}, id), facts, notes, reason);

  function show(batch) {
    const { total, completed, failed } = batch.request_counts;
    const pause = batch.errors?.data[0].message;
    const isOpen = batch.status === "in_progress";
    const state = isOpen && pause ? PAUSED : STATES[batch.status];
    patchChildren(facts, [badge(state), new Text(progressOf(batch.request_counts))]);
    showText(notes, describe(batch));
    showText(reason, pause);
    Object.assign(bar, { max: total, value: completed + failed, hidden: !isOpen });
    if (!isOpen) keepFocusNear(cancel);
    cancel.hidden = !isOpen;
  }

  function forget() {
    patchChildren(facts, [badge(UNKNOWN)]);
    reason.hidden = bar.hidden = true;
  }

  const node = element("li", { className: "card", ariaLabel: id }, about, cancel, bar, problem);
  return { node, show, forget };
}

function progressOf({ total, completed, failed }) {
  const done = `${count(completed + failed)} of ${count(total)} done`;
  return joined(done, failed && `${count(failed)} failed`);
}

function describe({ model, endpoint, created_at, metadata }) {
  const labels = Object.entries(metadata ?? {}).map(([key, value]) => `${key}: ${value}`);
  return joined(model, endpoint, DATES.format(created_at * 1000), ...labels);
}
