// How the user's own message looks, and its editor.

import { add, conversation, newMessage } from "../conversations/conversations.js";
import { changeDraft, draftOf, dropDraft, editOf, isBlank } from "../conversations/drafts.js";
import { answer } from "../conversations/replies.js";
import { drawOwnMessage } from "../text/own_message.js";
import { button, element, iconButton, patchChildren, submitOnEnter } from "../ui/dom.js";
import { clearNotice, offerUndo } from "../ui/notices.js";
import { asking, branchSwitch, copyButton, deleteButton } from "./actions.js";
import { attachmentView, draftChips } from "./chips.js";
import { stayPut } from "./scrolling.js";

const FOLDED_ABOVE = { lines: 14, characters: 1500 };

/** Its words never change: an edit is a new message beside it. */
export function questionView(message) {
  const { id, role, content, attachments = [] } = message;
  const edit = () => draftOf(message.conversation, id);
  const footer = element("footer");
  const body = element(
    "div",
    { className: "said" },
    attachments.length &&
      element("div", { className: "attached" }, ...attachments.map(attachmentView)),
    ...(content ? bubble(content) : []),
    footer,
  );
  const node = element(
    "article",
    { className: role, ariaLabel: role === "user" ? "You" : "System" },
    body,
  );
  let editor = null;

  function startEditing() {
    stayPut();
    clearNotice("discarded");
    changeDraft(edit(), { content, attachments });
    queueMicrotask(() => editor.focus());
  }

  function update({ isLast }) {
    const buttons = [
      content && copyButton("Copy message", id),
      iconButton("edit", "Edit", startEditing),
      isLast && iconButton("again", "Send again", asking(id, answer)),
      deleteButton("Delete message", id),
      branchSwitch(message),
    ];
    patchChildren(footer, buttons.filter(Boolean));
    const isEdited = Boolean(editOf(message));
    const hadFocus = node.contains(document.activeElement);
    body.hidden = isEdited;
    if (isEdited) {
      if (!editor) node.append((editor = editorView(message, edit)).node);
      editor.update();
    } else if (editor) {
      editor.node.remove();
      editor = null;
      if (hadFocus) footer.querySelector("[title=Edit]").focus();
    }
  }
  return { node, update };
}

function bubble(content) {
  const text = element("div", { className: "plain", dir: "auto" });
  drawOwnMessage(text, content);
  const lines = content.split("\n").length;
  if (lines <= FOLDED_ABOVE.lines && content.length <= FOLDED_ABOVE.characters) return [text];
  const fold = (folded) => {
    text.classList.toggle("folded", folded);
    toggle.ariaExpanded = !folded;
    toggle.textContent = folded ? "Show all" : "Show less";
  };
  const toggle = button(
    "",
    () => {
      stayPut();
      fold(toggle.ariaExpanded === "true");
    },
    "quiet",
  );
  fold(true);
  return [text, toggle];
}

/** Esc also stops a reply, so it is easily pressed by mistake. */
function discardWithUndo(message, draft) {
  const { content, attachments } = draft();
  dropDraft(draft());
  if (content === message.content) return;
  const undo = () => changeDraft(draft(), { content, attachments });
  offerUndo("discarded", "The edit was discarded.", undo);
}

function editorView(message, draft) {
  const area = element("textarea", { dir: "auto", ariaLabel: "Edited message" });
  const chips = element("ul", { className: "chips", ariaLabel: "Attachments" });
  const cancel = () => discardWithUndo(message, draft);
  const send = asking(message.id, (_, settings) => {
    const { content, attachments } = draft();
    const parent = conversation(message.conversation).tree.parentOf(message);
    const edited = newMessage(message.conversation, parent, {
      role: message.role,
      content,
      attachments,
    });
    answer(add(edited), settings);
    dropDraft(draft());
  });
  const buttons = [
    button("Cancel", cancel),
    element("button", { className: "primary" }, "Save and send"),
  ];
  const node = element(
    "form",
    {},
    chips,
    area,
    element("div", { className: "buttons" }, ...buttons),
  );
  area.oninput = () => changeDraft(draft(), { content: area.value });
  node.onsubmit = (event) => {
    event.preventDefault();
    if (!isBlank(draft())) send(event);
  };
  node.onkeydown = (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation();
    cancel();
  };
  submitOnEnter(area);

  function update() {
    if (area.value !== draft().content) area.value = draft().content;
    patchChildren(chips, draftChips(draft()));
    chips.hidden = !chips.firstChild;
  }
  return { node, update, focus: () => area.focus() };
}
