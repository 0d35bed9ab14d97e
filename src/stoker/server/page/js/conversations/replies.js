// Replies in flight. They belong to the tab and not to a view, so they go on whatever is shown.
//
// A reply's record names its `writer`, the tab that is receiving it, and only that tab changes it.
// Each piece is put in the record as it comes, so other tabs see it and a crash loses little.

import { streamChat } from "../api/completions.js";
import { find, onChange, put } from "../store/records.js";
import { isAlive, THIS_TAB } from "../store/tabs.js";
import { add, conversation, hasWords, newMessage } from "./conversations.js";
import { requestBody, turnsOf } from "./prompt.js";

const LEFT_OUT = /^messages\.oldest_(\d+)$/;
const BODY_TOO_LARGE = 413;

/** A browser opens six connections to a server, and the status and other tabs need some. */
const MOST_AT_ONCE = 4;

/** By reply, oldest first. Each has the `control` that ends it, and the function that lets it `go`. */
const connections = new Map();

// A reply whose conversation was deleted, or that another tab took over, is of no more use.
onChange(() => {
  for (const id of connections.keys()) if (find(id)?.writer !== THIS_TAB) hangUp(id);
});

export const isBeingWritten = ({ writer }) => Boolean(writer) && isAlive(writer);

/** By this tab. */
export const isAnswering = (id) => ownReplies(id).length > 0;

export function stopReplies(id) {
  for (const reply of ownReplies(id)) end(reply.id, { ending: "stopped" });
}

export function interruptReplies() {
  for (const id of connections.keys()) end(id, { ending: "interrupted" });
}

export function answer(question, settings) {
  stopReplies(question.conversation);
  write(newMessage(question.conversation, question, blankReply(settings)), settings);
}

/** Adds a branch, unless the reply came to nothing and nothing follows it. */
export function regenerate(reply, settings) {
  const { id, kind, parent, created } = reply;
  const { tree } = conversation(reply.conversation);
  if (hasWords(reply) || tree.childrenOf(reply).length)
    return answer(tree.parentOf(reply), settings);
  stopReplies(reply.conversation);
  const place = { id, kind, conversation: reply.conversation, parent, created };
  write({ ...place, ...blankReply(settings) }, settings);
}

/** A schema would begin again in the middle of the reply. */
export const canContinue = (reply) =>
  hasWords(reply) && !reply.isJson && reply.ending !== "stop" && !isBeingWritten(reply);

/** By the model that began it. */
export function continueReply(reply, settings) {
  stopReplies(reply.conversation);
  const options = { ...settings.options, response_format: undefined, continue_final_message: true };
  write(
    { ...reply, ending: undefined, error: undefined, usage: undefined },
    { ...settings, model: reply.model ?? settings.model, options },
  );
}

const ownReplies = (id) =>
  [...connections.keys()].map(find).filter((each) => each.conversation === id);

const blankReply = ({ model, options }) => ({
  role: "assistant",
  content: "",
  reasoning: "",
  model,
  isJson: "response_format" in options,
});

const amend = (id, changes) => put({ ...find(id), ...changes });

function hangUp(id) {
  connections.get(id).control.abort();
  connections.delete(id);
  letOldestGo();
}

function letOldestGo() {
  for (const { go } of [...connections.values()].slice(0, MOST_AT_ONCE)) go();
}

function end(id, changes) {
  hangUp(id);
  amend(id, { ...changes, writer: undefined });
}

async function write(reply, settings) {
  const control = new AbortController();
  const { signal } = control;
  add({ ...reply, writer: THIS_TAB });
  const turns = turnsOf(conversation(reply.conversation).tree.pathTo(reply.id));
  await new Promise((go) => {
    connections.set(reply.id, { control, go });
    letOldestGo();
  });
  const outcome = await receive(reply.id, settings, turns, signal).catch((error) => ({
    error: error.message,
    tooLong: isToBlame(find(reply.parent), error, settings),
  }));
  if (!signal.aborted) end(reply.id, outcome);
}

/** Whether the question is what did not fit. The server does not say, and a system prompt may be. */
function isToBlame(question, { code, status }, { system = "" }) {
  if (!question || (code !== "context_length_exceeded" && status !== BODY_TOO_LARGE)) return false;
  return question.attachments?.length > 0 || question.content.length > system.length;
}

async function receive(id, settings, turns, signal) {
  const sent = performance.now();
  // A message can be sent before the server has named its models, and several would be ambiguous.
  const model = settings.model ?? (await settings.modelOnceKnown());
  const { chunks, ...admission } = await admit({ ...settings, model }, turns, signal);
  signal.throwIfAborted();
  amend(id, admission);
  for await (const chunk of chunks) {
    signal.throwIfAborted();
    const reply = withChunk(find(id), chunk);
    if (hasWords(reply)) reply.firstTokenSeconds ??= (performance.now() - sent) / 1000;
    put(reply);
  }
}

/** The server leaves out what the context cannot hold, but a body can be too large to reach it. */
async function admit(settings, turns, signal, skipped = 0) {
  try {
    const { ignored, chunks } = await streamChat(await requestBody(settings, turns), signal);
    const names = ignored?.split(", ") ?? [];
    const leftOut =
      skipped + Number(names.map((name) => LEFT_OUT.exec(name)?.[1]).find(Boolean) ?? 0);
    return { chunks, leftOut, ignored: names.filter((name) => !LEFT_OUT.test(name)).join(", ") };
  } catch (error) {
    const starts = turns.flatMap(({ role }, index) => (role === "user" && index ? [index] : []));
    const middle = starts[Math.floor(starts.length / 2)];
    if (error.status !== BODY_TOO_LARGE || !middle) throw error;
    return admit(settings, turns.slice(middle), signal, skipped + middle);
  }
}

function withChunk(reply, { model, choices: [choice], usage, timings }) {
  return {
    ...reply,
    model: model ?? reply.model,
    content: reply.content + (choice?.delta.content ?? ""),
    reasoning: reply.reasoning + (choice?.delta.reasoning_content ?? ""),
    ending: choice?.finish_reason ?? reply.ending,
    usage: usage ? figuresOf(usage, timings) : reply.usage,
  };
}

function figuresOf(usage, timings) {
  // The first token comes from reading the prompt, so it is no part of the speed.
  const later = usage.completion_tokens - 1;
  return {
    tokensPerSecond: timings.generation_seconds && later / timings.generation_seconds,
    promptTokens: usage.prompt_tokens,
    reusedTokens: usage.prompt_tokens_details.cached_tokens,
  };
}
