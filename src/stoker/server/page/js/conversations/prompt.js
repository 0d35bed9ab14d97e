// From a branch of a conversation to the request that has it answered.

import { fenced } from "../text/literal.js";
import { withData } from "./attachments.js";

/** The messages that the model is to read. One that was too long would fail every later request. */
export const turnsOf = (path) =>
  path.filter((message, index) => isSaid(message, index, path) && !wasTooLong(path[index + 1]));

/** Of a reply: the server refused its question, however much else was left out. */
export const wasTooLong = (reply) => Boolean(reply?.tooLong && !reply.content && !reply.reasoning);

export async function requestBody({ model, system, options }, turns) {
  const opening = system ? [{ role: "system", content: system }] : [];
  const messages = [...opening, ...(await Promise.all(turns.map(asSent)))];
  return { model, messages, ...options, truncate: true };
}

// Reasoning with no answer is sent only to be continued.
const isSaid = ({ content, attachments, reasoning }, index, path) =>
  content || attachments?.length || (reasoning && index === path.length - 1);

async function asSent({ role, content, reasoning, attachments }) {
  // Attachments go first, so that an edited question still finds them in the prefix cache.
  const parts = (await withData(attachments)).map(asPart);
  if (content || !parts.length) parts.push(textPart(content));
  const isText = parts.every(({ type }) => type === "text");
  return {
    role,
    content: isText ? parts.map(({ text }) => text).join("\n\n") : parts,
    ...(reasoning && { reasoning_content: reasoning }),
  };
}

function asPart({ name, kind, data }) {
  const quoted = JSON.stringify(name);
  if (data === undefined) return textPart(`[The file ${quoted} is missing.]`);
  if (kind === "picture") return { type: "image_url", image_url: { url: data } };
  const what = kind === "recording" ? "Transcript of the recording" : "The file";
  return textPart(`${what} ${quoted}:\n${fenced(data)}`);
}

const textPart = (text) => ({ type: "text", text });
