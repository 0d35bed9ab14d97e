// Requests to the server. Addresses are relative, so the page works under a proxy's path too.

import { askForKey, currentKey } from "./key.js";

export const BASE_URL = new URL("v1", location.href).href;

const UNREACHABLE = "The server does not answer. Check that it is still running.";
const CUT_SHORT = "The connection ended before the reply did.";

export async function fetchStatus() {
  return (await request("./", { cache: "no-store" })).json();
}

/** Resolves once the request is admitted, to what had no effect and to the reply's chunks. */
export async function streamChat(body, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    body: JSON.stringify({ ...body, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  return { ignored: response.headers.get("stoker-ignored"), chunks: readChunks(response) };
}

async function request(path, options) {
  for (;;) {
    const key = currentKey();
    const headers = { accept: "application/json", "content-type": "application/json" };
    if (key) headers.authorization = `Bearer ${key}`;
    const response = await fetch(path, { ...options, headers }).catch(failWith(UNREACHABLE));
    if (response.ok) return response;
    if (response.status !== 401) throw new Error(await explain(response));
    if (key === currentKey()) await askForKey();
  }
}

async function explain(response) {
  const body = await response.json().catch(() => null);
  return body?.error?.message ?? `The server answered ${response.status} ${response.statusText}`;
}

async function* readChunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(failWith(CUT_SHORT));
    if (done) throw new Error(CUT_SHORT);
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

const failWith = (message) => (cause) => {
  throw new Error(message, { cause });
};
