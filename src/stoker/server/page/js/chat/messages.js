// How one message looks.

import { copy } from "../ui/clipboard.js";
import { element, iconButton, showText, submitOnEnter } from "../ui/dom.js";
import { count, rate, seconds } from "../ui/format.js";
import { drawJson, drawMarkdown } from "../text/markdown.js";
import { drawOwnMessage } from "../text/own_message.js";

const ENDINGS = { stopped: "Stopped", length: "Cut off at the token limit" };

export function userMessage(message, onEdit) {
  const edit = iconButton("edit", "Edit", () => {
    const form = editor(message.content, onEdit, () => {
      node.replaceChildren(text, actions);
      edit.focus();
    });
    node.replaceChildren(form);
    form.elements[0].focus();
  });
  const text = element("div", { className: "plain", dir: "auto" });
  drawOwnMessage(text, message.content);
  const copyButton = iconButton("copy", "Copy message", () => copy(message.content));
  const actions = element("footer", {}, copyButton, edit);
  const node = element("article", { className: "user", ariaLabel: "You" }, text, actions);
  return node;
}

function editor(text, onSave, onCancel) {
  const area = element("textarea", { value: text, dir: "auto", ariaLabel: "Edited message" });
  const cancel = element("button", { type: "button", onclick: onCancel }, "Cancel");
  const save = element("button", { className: "primary" }, "Save and send");
  const form = element("form", {}, area, element("div", { className: "buttons" }, cancel, save));
  form.onsubmit = (event) => {
    event.preventDefault();
    if (area.value.trim()) onSave(area.value);
  };
  form.onkeydown = (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    onCancel();
  };
  submitOnEnter(area);
  return form;
}

/** `update` redraws the reply, and is told whether more of it is to come. */
export function replyMessage(reply, onRegenerate) {
  const summary = element("summary");
  const thoughts = element("div", { className: "plain", dir: "auto" });
  const reasoning = element("details", {}, summary, thoughts);
  const answer = element("div", { className: "markdown", dir: "auto" });
  const error = element("p", { className: "error", role: "alert" });
  const figures = element("ul", { className: "figures", ariaLabel: "Figures" });
  const copyButton = iconButton("copy", "Copy reply", () => copy(reply.content));
  const footer = element("footer", {}, copyButton, iconButton("again", "Regenerate", onRegenerate));
  const node = element("article", { className: "reply", ariaLabel: "Reply" });
  footer.append(figures);
  node.append(reasoning, answer, error, footer);

  function update(streaming) {
    node.ariaBusy = streaming;
    reasoning.hidden = !reply.reasoning;
    showText(summary, streaming && !reply.content ? "Thinking…" : "Reasoning");
    showText(thoughts, reply.reasoning.trim());
    (reply.isJson ? drawJson : drawMarkdown)(answer, reply.content);
    showText(error, reply.error ?? "");
    footer.hidden = streaming;
    copyButton.hidden = !reply.content;
    figures.title = reply.model ?? "";
    figures.replaceChildren(...facts(reply).map((fact) => element("li", {}, fact)));
  }
  update(false);
  return { node, update };
}

function facts({ ending, firstTokenSeconds, usage, ignored }) {
  return [
    ENDINGS[ending],
    firstTokenSeconds && `${seconds(firstTokenSeconds)} to first token`,
    usage?.tokensPerSecond && `${rate(usage.tokensPerSecond)} tokens/s`,
    usage && `${count(usage.reusedTokens)} of ${count(usage.promptTokens)} prompt tokens reused`,
    ignored && `No effect: ${ignored}`,
  ].filter(Boolean);
}
