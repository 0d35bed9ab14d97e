// The open conversation. At most one reply is being written, and it is the last message.

import { BASE_URL } from "../api/request.js";
import { copy } from "../ui/clipboard.js";
import { byId, submitOnEnter } from "../ui/dom.js";
import { currentKey } from "../api/key.js";
import { replyMessage, userMessage } from "./messages.js";
import { startProgress } from "./progress.js";
import { receiveReply } from "./reply.js";
import { readSettings, requestBody } from "../settings/settings.js";
import { listConversations } from "./sidebar.js";
import { asCurl, asPython } from "../settings/snippets.js";
import * as storage from "../store/storage.js";

const LEAST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 500;
/** Of the time. The browser often shares its cores with the model. */
const DRAWING_SHARE = 0.05;
const NEAR_THE_END_PX = 48;

const input = byId("message");
const scroller = byId("scroller");
const transcript = byId("transcript");
let conversation;
/** Ends the reply being written, and saves it. Null while there is none. */
let finish = null;

export function startChat() {
  open(storage.load("open", "sessionStorage"));
  submitOnEnter(input);
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    if (finish || !input.value.trim()) return;
    if (ask([...conversation.messages, said(input.value)])) input.value = "";
  };
  byId("stop").onclick = () => finish?.();
  byId("new-chat").onclick = () => switchTo(null);
  byId("copy-curl").onclick = () => copyRequest(asCurl);
  byId("copy-python").onclick = () => copyRequest(asPython);
  addEventListener("keydown", (event) => {
    const closesSomething = document.querySelector("[popover='']:popover-open, dialog[open]");
    if (event.key === "Escape" && !closesSomething) finish?.();
  });
  addEventListener("pagehide", () => finish?.());
  addEventListener("storage", followOtherTabs);
}

const said = (content) => ({ role: "user", content });

function open(id) {
  finish?.();
  conversation = storage.loadConversation(id) ?? storage.newConversation();
  if (id) storage.save("open", id, "sessionStorage");
  else storage.forget("open", "sessionStorage");
  drawTranscript();
  drawSidebar();
  scroller.scrollTop = scroller.scrollHeight;
}

function switchTo(id) {
  open(id);
  location.hash = "chat";
  byId("sidebar").togglePopover(false);
  input.focus();
}

function remove(id) {
  if (id === conversation.id) open(null);
  storage.forgetConversation(id);
  drawSidebar();
}

function save() {
  storage.saveConversation(conversation);
  storage.save("open", conversation.id, "sessionStorage");
  drawSidebar();
}

function followOtherTabs({ key }) {
  if (!finish && key?.endsWith(conversation.id)) open(conversation.id);
  else drawSidebar();
}

function drawSidebar() {
  listConversations(conversation.id, { onOpen: switchTo, onDelete: remove });
}

function drawTranscript() {
  const { messages } = conversation;
  const nodes = messages.map((message, index) => {
    const earlier = messages.slice(0, index);
    return message.role === "user"
      ? userMessage(message, (text) => ask([...earlier, said(text)]))
      : replyMessage(message, () => ask(earlier)).node;
  });
  transcript.replaceChildren(...nodes);
  byId("welcome").hidden = messages.length > 0;
}

/** Makes `messages` the conversation and has it answered. False if the settings are wrong. */
function ask(messages) {
  const settings = readSettings();
  if (!settings) return false;
  finish?.();
  const body = requestBody(settings, messages);
  const reply = { role: "assistant", content: "", reasoning: "", isJson: "response_format" in body };
  const view = replyMessage(reply, () => ask(messages));
  conversation.messages = messages;
  drawTranscript();
  transcript.append(view.node);
  conversation.messages = [...messages, reply];
  save();
  write(reply, body, view);
  scroller.scrollTop = scroller.scrollHeight;
  input.focus();
  return true;
}

function write(reply, body, view) {
  const connection = new AbortController();
  const progress = startProgress(body.model);
  let pendingRedraw = null;
  let pause = 0;

  function redraw() {
    const began = performance.now();
    pendingRedraw = null;
    if (reply.content || reply.reasoning) progress.stop();
    keepingTheEndInView(() => view.update(true));
    pause = Math.max(LEAST_PAUSE_MS, (performance.now() - began) / DRAWING_SHARE);
  }

  function end() {
    if (finish !== end) return;
    setWriting(null);
    connection.abort();
    clearTimeout(pendingRedraw);
    progress.stop();
    if (!reply.error) reply.ending ??= "stopped";
    keepingTheEndInView(() => view.update(false));
    save();
  }

  setWriting(end);
  view.node.prepend(progress.node);
  view.update(true);
  receiveReply(reply, body, connection.signal, () => {
    if (finish === end) pendingRedraw ??= setTimeout(redraw, Math.min(pause, LONGEST_PAUSE_MS));
  }).then(end);
}

function setWriting(end) {
  finish = end;
  if (document.activeElement === byId("stop")) input.focus();
  byId("send").hidden = Boolean(end);
  byId("stop").hidden = !end;
}

/** Unless the reader has scrolled up. */
function keepingTheEndInView(change) {
  const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  change();
  if (below < NEAR_THE_END_PX) scroller.scrollTop = scroller.scrollHeight;
}

/** The request that Send would make or, with nothing typed, the last one. */
function copyRequest(asCode) {
  const settings = readSettings();
  if (!settings) return;
  const { messages } = conversation;
  const asked = input.value.trim() ? [...messages, said(input.value)] : messages.slice(0, -1);
  const body = requestBody(settings, asked.length ? asked : [said("Hello!")]);
  copy(asCode(BASE_URL, body, Boolean(currentKey())));
}
