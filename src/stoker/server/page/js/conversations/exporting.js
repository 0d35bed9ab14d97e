// Conversations as files. JSON holds everything, and Markdown the branch that is shown.

import { escaped, fenced, inertMarkdown } from "../text/literal.js";
import { withData } from "./attachments.js";
import { editOf, isBlank } from "./drafts.js";
import { fieldsOf } from "./fields.js";

export const FORMAT = "stoker-conversations";
export const VERSION = 1;

const SPEAKERS = { user: "You", assistant: "Reply", system: "System" };

export async function asJson(conversations) {
  const described = await Promise.all(conversations.map(describe));
  return `${JSON.stringify({ format: FORMAT, version: VERSION, conversations: described }, null, 2)}\n`;
}

export async function asMarkdown({ title, shown }) {
  const sections = await Promise.all(shown.map(section));
  return `${[`# ${escaped(title)}`, ...sections.flat()].join("\n\n")}\n`;
}

async function describe({ name, updated, tree, shown, draft }) {
  const describeMessage = async (message) => ({
    id: message.id,
    parent: tree.parentOf(message)?.id ?? null,
    created: message.created,
    ...fieldsOf(message),
    ...(await attached(message)),
    edit: editOf(message)?.content,
  });
  return {
    name,
    updated,
    leaf: shown.at(-1)?.id,
    draft: isBlank(draft) ? undefined : { content: draft.content, ...(await attached(draft)) },
    messages: await Promise.all(tree.all().map(describeMessage)),
  };
}

async function attached({ attachments }) {
  const files = (await withData(attachments)).map(({ name, kind, data }) => ({ name, kind, data }));
  return files.length ? { attachments: files } : {};
}

async function section({ role, model, content, reasoning, isJson, error, attachments }) {
  const files = (await withData(attachments)).flatMap(({ name, kind, data }) => [
    `Attached ${kind}: ${escaped(name)}`,
    kind !== "picture" && data && fenced(data),
  ]);
  const isProse = role === "assistant" && !isJson;
  return [
    `## ${SPEAKERS[role]}${model ? ` from ${escaped(model)}` : ""}`,
    ...files,
    reasoning && `Reasoning:\n\n${fenced(reasoning.trim(), "text")}`,
    content && (isProse ? inertMarkdown(content) : fenced(content, isJson ? "json" : "text")),
    error && `Error: ${escaped(error)}`,
  ].filter(Boolean);
}
