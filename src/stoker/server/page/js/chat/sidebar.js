// The list of conversations.

import { byId, element, iconButton } from "../ui/dom.js";
import { conversations } from "../store/storage.js";

const LONGEST_TITLE = 80;

export function listConversations(currentId, { onOpen, onDelete }) {
  const items = conversations().map(({ id, messages }) => {
    const title = messages[0].content.trim().slice(0, LONGEST_TITLE);
    const open = element("button", { className: "quiet title", dir: "auto", title }, title);
    open.onclick = () => onOpen(id);
    open.ariaCurrent = id === currentId ? "true" : null;
    const remove = iconButton("close", `Delete ${title}`, () => {
      if (confirm(`Delete “${title}”?`)) onDelete(id);
    });
    return element("li", {}, open, remove);
  });
  byId("conversations").replaceChildren(...items);
}
