// The models view: what is served, what may be done with it, and the batch jobs.

import { offerKeyChange } from "../api/key.js";
import { onSilence, onStatus, refreshStatus } from "../api/status.js";
import { button, byId, element, showText } from "../ui/dom.js";
import { batchesSection, forgetBatches, refreshBatches } from "./batches.js";
import { downloadForm, isDownloading } from "./download.js";
import { modelRow } from "./model_row.js";
import { rowList } from "./rows.js";
import { allModels } from "./words.js";

const advice = (...parts) => element("div", { className: "advice", hidden: true }, ...parts);
const withFlag = (words, flag, properties = {}) =>
  element("p", properties, `${words} `, element("code", {}, flag), ".");

const view = byId("models-view");
const list = rowList("Models served", modelRow);
const emptiness = element("p", { className: "remark", hidden: true });
const download = Object.assign(downloadForm(), { hidden: true });
/** By the status's `management`. */
const ADVICE = {
  off: advice(
    withFlag("To unload, download and delete models here, start Stoker with", "--manage-models"),
  ),
  needs_admin_key: advice(
    withFlag("To unload, download and delete models, use a key that was given to", "--admin-key"),
    button("Enter an admin key", () => offerKeyChange().then(refreshStatus)),
  ),
};

export function startModelsView() {
  view.append(download, ...Object.values(ADVICE), modelsSection(), batchesSection());
  onStatus(show);
  onSilence(list.forget);
  onSilence(forgetBatches);
}

function modelsSection() {
  const words = "To have every model on its machine here, start Stoker with";
  const scope = withFlag(words, "--all-models", { className: "remark" });
  return element("section", {}, element("h2", {}, "Served here"), list.node, emptiness, scope);
}

function show(status) {
  const mayManage = status.management === "allowed";
  const models = allModels(status);
  download.hidden = !mayManage && !isDownloading();
  for (const [name, node] of Object.entries(ADVICE)) node.hidden = name !== status.management;
  list.show(models, mayManage);
  const none = status.starting ? "The models appear as the server starts." : "No models yet.";
  showText(emptiness, models.length ? "" : none);
  // The route would wait for the start. Out of sight, the jobs are not followed.
  if (view.hidden || status.starting) forgetBatches();
  else refreshBatches();
}
