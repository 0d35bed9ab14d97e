// The list of conversations, and its search.

import { showBranchOf } from "../conversations/conversations.js";
import { isAnswering } from "../conversations/replies.js";
import { search } from "../conversations/search.js";
import { find, onChange } from "../store/records.js";
import { button, byId, element, iconButton, patchChildren } from "../ui/dom.js";
import { showView } from "../ui/views.js";
import { currentId, onOpen, open } from "./current.js";
import { showOptions } from "./options.js";

const query = byId("search");
let isDue = false;

export function startSidebar() {
  byId("new-chat").onclick = () => switchTo();
  query.oninput = draw;
  query.onkeydown = (event) => {
    if (event.key !== "Escape" || event.isComposing || !query.value) return;
    event.stopPropagation(); // Or it would also stop the reply.
    query.value = "";
    draw();
  };
  onOpen(draw);
  onChange((records) => {
    const isMinor = ({ kind, conversation, writer }) =>
      writer || kind === "setting" || (kind === "draft" && conversation === currentId());
    if (!records.every(isMinor)) drawSoon();
  });
}

export function switchTo(id, messageId) {
  if (find(messageId)) showBranchOf(find(messageId));
  showView("chat");
  open(id, messageId);
}

/** Once for many changes, such as an import's. */
function drawSoon() {
  if (!isDue) queueMicrotask(draw);
  isDue = true;
}

function draw() {
  isDue = false;
  const found = search(query.value).filter(
    ({ conversation: { id, shown } }) => shown.length || id !== currentId(),
  );
  patchChildren(byId("conversations"), found.map(item));
  byId("no-match").hidden = found.length > 0 || !query.value.trim();
}

function item({ conversation: { id, title, shown }, message, excerpt }) {
  const label = shown.length ? title : `Draft: ${title}`;
  const opening = button(element("bdi", {}, label), () => switchTo(id, message?.id), "quiet title");
  Object.assign(opening, { title: label, ariaCurrent: id === currentId() ? "true" : null });
  if (excerpt) opening.append(element("small", { dir: "auto" }, excerpt));
  const node = element(
    "li",
    {},
    opening,
    isAnswering(id) &&
      element("span", { className: "busy", role: "img", ariaLabel: "Being answered" }),
    iconButton("more", `Options for ${label}`, () => showOptions(id)),
  );
  // Or a row that looks the same would be kept, with another conversation's buttons.
  Object.assign(node.dataset, { id, message: message?.id ?? "" });
  return node;
}
