// A streamed chat completion.

import { ApiError, readLines, request } from "./request.js";

const DATA = "data: ";

/** Resolves once the request is admitted, to what had no effect and to the reply's chunks. */
export async function streamChat(body, signal) {
  const json = { ...body, stream: true, stream_options: { include_usage: true } };
  const response = await request("v1/chat/completions", { json, signal });
  return { ignored: response.headers.get("stoker-ignored"), chunks: readChunks(response) };
}

async function* readChunks(response) {
  for await (const line of readLines(response)) {
    if (!line.startsWith(DATA)) continue;
    if (line === `${DATA}[DONE]`) return;
    const chunk = JSON.parse(line.slice(DATA.length));
    if (chunk.error) throw new ApiError(chunk, response);
    yield chunk;
  }
}
