// Fills in a reply as the server writes it.

import { streamChat } from "../api/completions.js";

/** Never rejects: a failure is noted in the reply. */
export async function receiveReply(reply, body, signal, onChange) {
  const sent = performance.now();
  try {
    const { ignored, chunks } = await streamChat(body, signal);
    reply.ignored = ignored;
    for await (const chunk of chunks) {
      absorb(reply, chunk);
      if (reply.content || reply.reasoning) {
        reply.firstTokenSeconds ??= (performance.now() - sent) / 1000;
      }
      onChange();
    }
  } catch (error) {
    if (!signal.aborted) reply.error = error.message;
  }
}

function absorb(reply, { model, choices: [choice], usage, timings }) {
  reply.model = model;
  reply.content += choice?.delta.content ?? "";
  reply.reasoning += choice?.delta.reasoning_content ?? "";
  reply.ending = choice?.finish_reason ?? reply.ending;
  if (!usage) return;
  // The first token comes from reading the prompt, so it is no part of the speed.
  const later = usage.completion_tokens - 1;
  reply.usage = {
    tokensPerSecond: timings.generation_seconds && later / timings.generation_seconds,
    promptTokens: usage.prompt_tokens,
    reusedTokens: usage.prompt_tokens_details.cached_tokens,
  };
}
