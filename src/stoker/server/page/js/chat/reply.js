// How a reply looks, while it is written and afterwards.

import { conversation, hasWords } from "../conversations/conversations.js";
import { wasTooLong } from "../conversations/prompt.js";
import { canContinue, continueReply, regenerate } from "../conversations/replies.js";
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

  function showProgress(reply) {
    if (reply && !progress) node.prepend((progress = startProgress(reply.model)).node);
    if (!reply) progress = progress?.stop();
  }

  function update({ message: reply, isLast, isBusy }) {
    node.ariaBusy = isBusy;
    showProgress(isBusy && !hasWords(reply) && reply);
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

function remarksOn(reply) {
  const { leftOut } = reply;
  const earlier =
    leftOut === 1 ? "The first message was" : `The first ${count(leftOut)} messages were`;
  const isRefused = wasTooLong(reply) && questionOf(reply);
  return [
    leftOut &&
      element("p", {}, `${earlier} left out, as the conversation is too long for the model.`),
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
  // With neither an ending nor an error, its tab crashed.
  const facts = isBusy
    ? []
    : [
        ENDINGS.get(ending ?? (error ? null : "interrupted")),
        firstTokenSeconds && `${seconds(firstTokenSeconds)} to first token`,
        usage?.tokensPerSecond && `${rate(usage.tokensPerSecond)} tokens/s`,
        usage &&
          `${count(usage.reusedTokens)} of ${count(usage.promptTokens)} prompt tokens reused`,
        ignored && `No effect: ${ignored}`,
      ];
  const items = [model, ...facts].filter(Boolean).map((fact) => element("li", {}, fact));
  return element("ul", { className: "figures", ariaLabel: "Figures" }, ...items);
}
