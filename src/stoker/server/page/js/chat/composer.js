// The box to write in, which shows the open conversation's draft, with Send and Stop.

import { add, conversation, newMessage } from "../conversations/conversations.js";
import { changeDraft, draftOf, dropDraft, isBlank } from "../conversations/drafts.js";
import { answer, isAnswering, stopReplies } from "../conversations/replies.js";
import { readSettings } from "../settings/panel.js";
import { onChange } from "../store/records.js";
import { byId, once, submitOnEnter } from "../ui/dom.js";
import { attachmentsAreReady } from "./attaching.js";
import { currentId, onOpen } from "./current.js";
import { followTheEnd } from "./scrolling.js";

const DOUBLE_TAP_MS = 350;

const box = byId("message");
/** Whose draft is in the box, its `words` when the two last agreed, and if they were typed here. */
let shown = { id: null, words: "", isOwn: false };
let lastPress = -Infinity;

export function startComposer() {
  submitOnEnter(box);
  box.oninput = storeTyped;
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  byId("send").onclick = unlessDoubled(send);
  byId("stop").onclick = unlessDoubled(() => stopReplies(currentId()));
  onChange(() => queueMicrotask(draw));
  onOpen(showDraft);
}

/** The message that Send would add. */
export const typed = () => ({
  role: "user",
  content: box.value,
  attachments: draftOf(currentId()).attachments,
});

/** Before the box is emptied or the tab closes. */
export function keepDraft() {
  if (hasOnlyCopy()) storeTyped();
}

/** If another tab has written a different draft meanwhile, both are kept. */
function storeTyped() {
  const draft = draftOf(shown.id);
  if (draft.content !== shown.words && !box.value.includes(draft.content)) {
    box.setRangeText(`${draft.content}\n\n`, 0, 0);
  }
  shown = { id: shown.id, words: box.value, isOwn: true };
  changeDraft(draft, { content: box.value });
}

/** Whether the box holds words that were typed here, and that another tab has since replaced. */
function hasOnlyCopy() {
  if (!shown.isOwn || draftOf(shown.id).content.includes(box.value)) return false;
  const lastSent = conversation(shown.id).shown.findLast(({ role }) => role === "user");
  return lastSent?.content !== box.value;
}

function fillBox(id) {
  shown = { id, words: draftOf(id).content, isOwn: false };
  box.value = shown.words;
}

/** Send and Stop take each other's place. Not every touch screen counts taps as clicks are. */
const unlessDoubled = (action) => (event) => {
  if (event.timeStamp - lastPress > DOUBLE_TAP_MS) once(action)(event);
  lastPress = event.timeStamp;
};

function showDraft() {
  keepDraft();
  fillBox(currentId());
  draw();
}

function send() {
  const { id, shown: messages, draft } = conversation(currentId());
  const message = typed();
  if (isAnswering(id) || !attachmentsAreReady() || isBlank(message)) return;
  const settings = readSettings();
  if (!settings) return;
  answer(add(newMessage(id, messages.at(-1), message)), settings);
  if (draft.content === message.content) dropDraft(draft);
  else changeDraft(draft, { attachments: [] });
  fillBox(id);
  box.focus();
  followTheEnd();
}

function draw() {
  if (draftOf(shown.id).content !== box.value && !hasOnlyCopy()) fillBox(shown.id);
  const answering = isAnswering(shown.id);
  if (!answering && document.activeElement === byId("stop")) box.focus();
  byId("send").hidden = answering;
  byId("stop").hidden = !answering;
}
