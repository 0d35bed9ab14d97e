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
/** The conversation whose draft is in the box, and whether this tab wrote those words. */
let shown = { id: null, isOwn: false };
let lastPress = -Infinity;

export function startComposer() {
  submitOnEnter(box);
  box.oninput = () => {
    shown.isOwn = true;
    changeDraft(draftOf(shown.id), { content: box.value });
  };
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

/** If another tab has written a different draft meanwhile, both are kept. */
export function keepDraft() {
  const draft = draftOf(shown.id);
  if (!shown.isOwn || draft.content.includes(box.value)) return;
  changeDraft(draft, { content: [draft.content, box.value].filter(Boolean).join("\n\n") });
}

/** Send and Stop take each other's place. Not every touch screen counts taps as clicks are. */
const unlessDoubled = (action) => (event) => {
  if (event.timeStamp - lastPress > DOUBLE_TAP_MS) once(action)(event);
  lastPress = event.timeStamp;
};

function showDraft() {
  keepDraft();
  shown = { id: currentId(), isOwn: false };
  box.value = draftOf(shown.id).content;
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
  shown.isOwn = false;
  box.value = "";
  box.focus();
  followTheEnd();
}

function draw() {
  const { content } = draftOf(shown.id);
  // It follows another tab, unless that would drop words that were typed here.
  if (content !== box.value && (!shown.isOwn || content.includes(box.value))) {
    box.value = content;
    shown.isOwn = false;
  }
  const answering = isAnswering(shown.id);
  if (!answering && document.activeElement === byId("stop")) box.focus();
  byId("send").hidden = answering;
  byId("stop").hidden = !answering;
}
