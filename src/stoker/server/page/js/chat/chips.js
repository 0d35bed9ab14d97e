// How attachments look: in a draft, where they can be removed, and in a message.

import { releaseAttachments } from "../conversations/attachments.js";
import { changeDraft } from "../conversations/drafts.js";
import { loadFile } from "../store/files.js";
import { find } from "../store/records.js";
import { element, icon, iconButton, once } from "../ui/dom.js";

const ICONS = { text: "file", picture: "picture", recording: "sound" };
const MISSING = "This file is missing, as the browser had no room for it.";

export function draftChips(draft) {
  return draft.attachments.map((attachment) => {
    const remove = () => {
      const attachments = find(draft.id).attachments.filter(({ id }) => id !== attachment.id);
      changeDraft(draft, { attachments });
      releaseAttachments(draft.conversation, [attachment]);
    };
    const node = chip(icon(ICONS[attachment.kind]), attachment.name, remove);
    node.dataset.id = attachment.id;
    return node;
  });
}

export function pendingChip(name, cancel) {
  return chip(element("progress", { ariaLabel: "Being read" }), name, cancel);
}

function chip(sign, name, remove) {
  const removing = iconButton("close", `Remove ${name}`, once(remove));
  return element(
    "li",
    { className: "chip" },
    sign,
    element("bdi", { title: name }, name),
    removing,
  );
}

/** A picture is shown. Text and transcripts unfold, so that one can see what the model read. */
export function attachmentView({ id, name, kind }) {
  if (kind === "picture") {
    const picture = element("img", { alt: name, title: name });
    loadFile(id).then((data) =>
      Object.assign(picture, data ? { src: data } : { alt: `${name}: ${MISSING}` }),
    );
    return picture;
  }
  const text = element("pre", { className: "plain code", tabIndex: 0 });
  const summary = element(
    "summary",
    { className: "chip" },
    icon(ICONS[kind]),
    element("bdi", {}, name),
  );
  const ontoggle = async () => (text.textContent ||= (await loadFile(id)) ?? MISSING);
  return element("details", { ontoggle }, summary, text);
}
