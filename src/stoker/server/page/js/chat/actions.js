// The buttons under a message. Each looks its message up when pressed, as it may have changed.

import { releaseAttachments } from "../conversations/attachments.js";
import {
  conversation,
  deleteMessage,
  restoreMessages,
  showBranchOf,
} from "../conversations/conversations.js";
import { readSettings } from "../settings/panel.js";
import { find } from "../store/records.js";
import { copy } from "../ui/clipboard.js";
import { byId, element, focusView, iconButton, once } from "../ui/dom.js";
import { clearNotice, offerUndo } from "../ui/notices.js";
import { followTheEnd, stayPut } from "./scrolling.js";

export const copyButton = (label, id) => iconButton("copy", label, () => copy(find(id).content));

export const deleteButton = (label, id) =>
  iconButton(
    "bin",
    label,
    once(() => deleteWithUndo(id)),
  );

/** For a button that has the model write, by `action(message, settings)`. */
export const asking = (id, action) =>
  once(() => {
    const settings = readSettings();
    if (!settings) return;
    action(find(id), settings);
    focusView();
    followTheEnd();
  });

export function deleteWithUndo(id) {
  const message = find(id);
  const gone = deleteMessage(message);
  const released = releaseAttachments(message.conversation, message.attachments);
  clearNotice("discarded");
  offerUndo("deleted", "The message was deleted.", async () => {
    (await released)();
    restoreMessages(gone);
  });
  focusView();
}

/** Null for a message with no siblings. */
export function branchSwitch(message) {
  const siblingsNow = () => conversation(message.conversation).tree.siblingsOf(message);
  const place = () => siblingsNow().findIndex(({ id }) => id === message.id);
  const step = (icon, label, by) => {
    const node = iconButton(icon, label, () => {
      const sibling = siblingsNow()[place() + by];
      if (!sibling) return;
      stayPut();
      showBranchOf(sibling);
      // Once it is drawn. The button stays enabled at either end, so it can keep the focus.
      queueMicrotask(() => byId(nodeId(sibling.id)).querySelector(`[title="${label}"]`).focus());
    });
    node.ariaDisabled = !siblingsNow()[place() + by];
    return node;
  };
  if (siblingsNow().length < 2) return null;
  return element(
    "div",
    { className: "branches", role: "group", ariaLabel: "Branches" },
    step("previous", "Previous branch", -1),
    `${place() + 1} of ${siblingsNow().length}`,
    step("next", "Next branch", 1),
  );
}

export const nodeId = (messageId) => `message-${messageId}`;
