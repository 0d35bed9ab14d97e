// Starts the chat view: reads what is stored, and joins the view's parts.

import { currentKey } from "../api/key.js";
import { BASE_URL } from "../api/request.js";
import { conversation } from "../conversations/conversations.js";
import { isBlank } from "../conversations/drafts.js";
import { migrate } from "../conversations/migration.js";
import { requestBody, turnsOf } from "../conversations/prompt.js";
import { interruptReplies, stopReplies } from "../conversations/replies.js";
import { readSettings, startSettings } from "../settings/panel.js";
import { startPicker } from "../settings/picker.js";
import { asCurl, asPython } from "../settings/snippets.js";
import { replayJournals, writeJournal } from "../store/journal.js";
import { loadRecords, onChange, recordsOf, wasDeleted } from "../store/records.js";
import { copy } from "../ui/clipboard.js";
import { byId } from "../ui/dom.js";
import { startAttaching } from "./attaching.js";
import { startBackup, warnOf, warnUntilOpen } from "./backup.js";
import { keepDraft, startComposer, typed } from "./composer.js";
import { currentId, lastOpenId, open } from "./current.js";
import { startScrolling } from "./scrolling.js";
import { startSidebar } from "./sidebar.js";
import { startTranscript } from "./transcript.js";

/** A database that is slow to open must not keep the page blank. Its records then come later. */
const LONGEST_WAIT_MS = 5000;

export async function startChat() {
  const reading = readStored();
  const patience = new Promise((resolve) => setTimeout(resolve, LONGEST_WAIT_MS, "late"));
  if ((await Promise.race([reading, patience])) === "late") warnUntilOpen(reading);

  startSettings();
  startPicker();
  startScrolling();
  startTranscript();
  startComposer();
  startAttaching();
  startSidebar();
  startBackup();
  // Not one that is yet to be read, as typing there would overwrite its draft.
  open(recordsOf(lastOpenId()).length ? lastOpenId() : undefined);
  onChange(() => wasDeleted(currentId()) && open());

  byId("copy-curl").onclick = () => copyRequest(asCurl);
  byId("copy-python").onclick = () => copyRequest(asPython);
  addEventListener("keydown", stopOnEscape);
  addEventListener("pagehide", leave);
  // The browser kept this page asleep for its Back button, and it has missed others' changes.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
}

async function readStored() {
  await loadRecords().catch(warnOf);
  replayJournals();
  migrate();
}

function stopOnEscape({ key, isComposing }) {
  const closesSomething = document.querySelector("[popover='']:popover-open, dialog[open]");
  if (key === "Escape" && !isComposing && !closesSomething) stopReplies(currentId());
}

function leave() {
  interruptReplies();
  keepDraft();
  writeJournal();
}

/** The request that Send would make or, with nothing typed, the last one. */
async function copyRequest(asCode) {
  const settings = readSettings();
  if (!settings) return;
  const { shown } = conversation(currentId());
  const lastAsked = shown.slice(0, shown.findLastIndex(({ role }) => role === "user") + 1);
  const turns = turnsOf(isBlank(typed()) ? lastAsked : [...shown, typed()]);
  const body = await requestBody(
    settings,
    turns.length ? turns : [{ role: "user", content: "Hello!" }],
  );
  copy(asCode(BASE_URL, body, Boolean(currentKey())));
}
