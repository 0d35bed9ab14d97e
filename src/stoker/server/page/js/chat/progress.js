// What the server is doing while a reply has yet to begin.

import { element } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { hurry, onSilence, onStatus } from "../api/status.js";

export function startProgress(modelId) {
  const began = performance.now();
  const bar = element("progress", { ariaLabel: "Progress" });
  const label = element("span");
  const node = element("div", { className: "waiting" }, bar, label);
  let mostLeft = 0;

  const stopStatus = onStatus((status) => {
    const model = status.models.find(({ id }) => id === modelId);
    const left = model?.prompt_tokens_left ?? 0;
    mostLeft = Math.max(mostLeft, left);
    if (left && left < mostLeft) bar.value = 1 - left / mostLeft;
    else if (model?.load_progress) bar.value = model.load_progress;
    else if (!mostLeft) bar.removeAttribute("value");
    const elapsed = Math.floor((performance.now() - began) / 1000);
    label.textContent = describe(model, status) + (elapsed ? ` · ${elapsed} s` : "");
  });
  const stopSilence = onSilence(() => (label.textContent = "No word from the server"));
  hurry(node, true);

  function stop() {
    stopStatus();
    stopSilence();
    hurry(node, false);
    node.remove();
  }
  return { node, stop };
}

// The figures are the model's, so on a shared server they include others' prompts.
function describe(model, { starting }) {
  if (!model && starting) return "Waiting for the server to start";
  if (model && !model.loaded) return "Loading the model";
  if (model?.waiting) return `Queued: ${model.running} running, ${model.waiting} waiting`;
  if (model?.prompt_tokens_left) {
    return `Reading the prompt: ${count(model.prompt_tokens_left)} tokens to go`;
  }
  return "Waiting for the first token";
}
