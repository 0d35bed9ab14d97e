// How a reply looks, while it is written and afterwards.

import { conversation, hasWords } from "../conversations/conversations.js";
import { wasTooLong } from "../conversations/prompt.js";
import { canContinue, continueReply, regenerate } from "../conversations/replies.js";
import { settingOf } from "../settings/values.js";
import { drawJson, drawMarkdown } from "../text/markdown.js";
import { button, element, iconButton, once, patchChildren, showText } from "../ui/dom.js";
import { count, rate, seconds } from "../ui/format.js";
import { asking, branchSwitch, copyButton, deleteButton, deleteWithUndo } from "./actions.js";
import { startProgress } from "./progress.js";
import { stayPut } from "./scrolling.js";

const ENDINGS = new Map([
  ["stopped", "Stopped"],
  ["length", "Cut off at the token limit"],
  ["interrupted", "Interrupted, as its tab was closed or reloaded"],
]);
/** How the server names a part of a message. The only such part that the page sends is a picture. */
const PICTURE = /^messages\[\d+\]\.content\[\d+\]$/;

export function replyView() {
  const summary = element("summary");
  const thoughts = element("div", { className: "plain", dir: "auto" });
  const reasoning = element("details", {}, summary, thoughts);
  const answer = element("div", { className: "markdown", dir: "auto" });
  const error = element("p", { className: "error", role: "alert" });
  const remarks = element("div", { className: "remarks" });
  const footer = element("footer");
  const node = element("article", { className: "reply", ariaLabel: "Reply" });
  node.append(reasoning, answer, error, remarks, footer);
  summary.onclick = () => node.ariaBusy === "true" || stayPut();
  let drawn = "";
  let progress = null;
  /** Its length when it was last at rest. One that is continued waits until it grows. */
  let restingLength = 0;

  function showProgress(reply) {
    if (reply && !progress) answer.after((progress = startProgress(reply.model)).node);
    if (!reply) progress = progress?.stop();
  }

  function update({ message: reply, isLast, isBusy }) {
    node.ariaBusy = isBusy;
    const length = reply.content.length + reply.reasoning.length;
    if (!isBusy) restingLength = length;
    showProgress(isBusy && (!hasWords(reply) || length === restingLength) && reply);
    reasoning.hidden = !reply.reasoning;
    showText(summary, isBusy && !reply.content ? "Thinking…" : "Reasoning");
    showText(thoughts, reply.reasoning.trim());
    if (reply.content !== drawn) (reply.isJson ? drawJson : drawMarkdown)(answer, reply.content);
    drawn = reply.content;
    showText(error, reply.error ?? "");
    patchChildren(remarks, remarksOn(reply).filter(Boolean));
    const buttons = isBusy ? [] : buttonsOf(reply, isLast);
    patchChildren(
      footer,
      [branchSwitch(reply), ...buttons, figuresOf(reply, isBusy)].filter(Boolean),
    );
  }
  return { node, update, close: () => showProgress(null) };
}

const questionOf = (reply) => conversation(reply.conversation).tree.parentOf(reply);

const namesIn = (ignored) => ignored?.split(", ") ?? [];

const isPicture = (name) => PICTURE.test(name);

function remarksOn(reply) {
  const { leftOut, ignored, ending, content } = reply;
  const earlier =
    leftOut === 1 ? "The first message was" : `The first ${count(leftOut)} messages were`;
  const isRefused = wasTooLong(reply) && questionOf(reply);
  return [
    leftOut &&
      element("p", {}, `${earlier} left out, as the conversation is too long for the model.`),
    namesIn(ignored).some(isPicture) &&
      element("p", {}, "The model could not read every picture in this conversation."),
    ending === "stop" && !content.trim() && element("p", {}, "The model gave an empty answer."),
    isRefused &&
      settingOf("system").trim() &&
      element("p", {}, "The system prompt in Settings counts towards that length."),
    isRefused &&
      element("p", {}, "That message is left out of later requests. Edit it, or remove it."),
    isRefused &&
      button(
        "Remove that message",
        once(() => deleteWithUndo(questionOf(reply).id)),
      ),
  ];
}

function buttonsOf(reply, isLast) {
  return [
    reply.content && copyButton("Copy reply", reply.id),
    questionOf(reply) && iconButton("again", "Regenerate", asking(reply.id, regenerate)),
    deleteButton("Delete reply", reply.id),
    isLast && canContinue(reply) && button("Continue", asking(reply.id, continueReply), "continue"),
  ];
}

function figuresOf({ model, ending, error, firstTokenSeconds, usage, ignored }, isBusy) {
  const unused = namesIn(ignored)
    .filter((name) => !isPicture(name))
    .join(", ");
  // With neither an ending nor an error, its tab crashed.
  const facts = isBusy
    ? []
    : [
        ENDINGS.get(ending ?? (error ? null : "interrupted")),
        firstTokenSeconds && `${seconds(firstTokenSeconds)} to first token`,
        usage?.tokensPerSecond && `${rate(usage.tokensPerSecond)} tokens/s`,
        usage &&
          `${count(usage.reusedTokens)} of ${count(usage.promptTokens)} prompt tokens reused`,
        unused && `No effect: ${unused}`,
      ];
  const items = [model, ...facts].filter(Boolean).map((fact) => element("li", {}, fact));
  return element("ul", { className: "figures", ariaLabel: "Figures" }, ...items);
}
