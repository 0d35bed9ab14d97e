// Draws the shown branch of the open conversation, and keeps it up with the records.

import { conversation } from "../conversations/conversations.js";
import { editOf } from "../conversations/drafts.js";
import { isBeingWritten } from "../conversations/replies.js";
import { onChange } from "../store/records.js";
import { watchTabs } from "../store/tabs.js";
import { byId } from "../ui/dom.js";
import { clearNotice } from "../ui/notices.js";
import { nodeId } from "./actions.js";
import { currentId, onOpen } from "./current.js";
import { questionView } from "./question.js";
import { replyView } from "./reply.js";
import { followTheEnd, stayPut } from "./scrolling.js";

const LEAST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 500;
/** Of the time. The browser often shares its cores with the model. */
const DRAWING_SHARE = 0.05;

const transcript = byId("transcript");
/** By message, so that one that has not changed keeps its selection, focus and folds. */
const views = new Map();
let timer = null;
let pause = LEAST_PAUSE_MS;

export function startTranscript() {
  onChange((records) => {
    const here = records.filter((record) => record.conversation === currentId());
    // A reply's next few words can wait, and anything else cannot.
    if (here.some(({ writer }) => !writer)) queueMicrotask(draw);
    else if (here.length) timer ??= setTimeout(draw, pause);
  });
  watchTabs(draw);
  onOpen((messageId) => {
    clearNotice("deleted");
    clearNotice("discarded");
    draw();
    if (!views.has(messageId)) return followTheEnd();
    stayPut();
    views.get(messageId).node.scrollIntoView();
  });
}

function draw() {
  const began = performance.now();
  clearTimeout(timer);
  timer = null;
  const { title, shown, tree } = conversation(currentId());
  dropViewsOutside(shown);
  let next = transcript.firstChild;
  for (const message of shown) {
    const { node } = refresh(message, {
      message,
      isLast: message === shown.at(-1),
      isBusy: isBeingWritten(message),
      parent: tree.parentOf(message)?.id,
      siblings: tree
        .siblingsOf(message)
        .map((each) => each.id)
        .join(),
      edit: editOf(message)?.changed,
    });
    if (node === next) next = next.nextSibling;
    else transcript.insertBefore(node, next);
  }
  byId("welcome").hidden = shown.length > 0;
  byId("chat-title").textContent = shown.length ? title : "New chat";
  const fair = (performance.now() - began) / DRAWING_SHARE;
  pause = Math.min(Math.max(fair, LEAST_PAUSE_MS), LONGEST_PAUSE_MS);
}

function dropViewsOutside(shown) {
  const wanted = new Set(shown.map(({ id }) => id));
  for (const [id, view] of views) {
    if (wanted.has(id)) continue;
    view.close?.();
    view.node.remove();
    views.delete(id);
  }
}

/** `state` holds all that the message's look depends on. */
function refresh(message, state) {
  if (!views.has(message.id)) {
    const view = message.role === "assistant" ? replyView() : questionView(message);
    view.node.id = nodeId(message.id);
    views.set(message.id, view);
  }
  const view = views.get(message.id);
  if (Object.keys(state).some((name) => state[name] !== view.state?.[name])) view.update(state);
  view.state = state;
  return view;
}
