// The dialog that renames, exports or deletes one conversation.

import { conversation, deleteConversation, rename } from "../conversations/conversations.js";
import { asJson, asMarkdown } from "../conversations/exporting.js";
import { download } from "../files/download.js";
import { byId } from "../ui/dom.js";

const dialog = byId("options");
const form = dialog.querySelector("form");
const field = form.elements.title;

export function showOptions(id) {
  const { title } = conversation(id);
  const now = () => conversation(id);
  field.value = title;
  form.onsubmit = () => field.value !== title && rename(id, field.value);
  byId("export-markdown").onclick = async () =>
    download(now().title, "md", await asMarkdown(now()));
  byId("export-json").onclick = async () => download(now().title, "json", await asJson([now()]));
  byId("delete-conversation").onclick = () => {
    if (!confirm(`Delete “${now().title}”, with all its branches? This cannot be undone.`)) return;
    deleteConversation(id);
    dialog.close();
  };
  byId("close-options").onclick = () => dialog.close();
  // The button that opened it is drawn again if the name changes.
  dialog.onclose = () => {
    const row = [...byId("conversations").children].find(({ dataset }) => dataset.id === id);
    if (document.activeElement.matches("body, #options *"))
      (row?.lastChild ?? byId("new-chat")).focus();
  };
  dialog.showModal();
  field.select();
}
