// The notice, above every view, of a server that has yet to finish its start.

import { hurry, onSilence, onStatus } from "../api/status.js";
import { percent } from "../ui/format.js";
import { clearNotice, showNotice } from "../ui/notices.js";
import { bytesOf } from "./words.js";

export function announceStart() {
  onSilence(() => clearNotice("starting"));
  onStatus((status) => {
    hurry("starting", Boolean(status.starting));
    if (!status.starting) return clearNotice("starting");
    const text = `${activity(status)}. Messages will be answered once it is ready.`;
    showNotice("starting", text, { calm: true });
  });
}

function activity({ starting: { download }, models }) {
  if (download?.total) return `The server is downloading ${download.model}: ${bytesOf(download)}`;
  const model = models.find(({ state }) => state === "loading");
  if (!model) return "The server is starting";
  const progress = model.load_progress ? `: ${percent(model.load_progress)}` : "";
  return `The server is loading ${model.id}${progress}`;
}
