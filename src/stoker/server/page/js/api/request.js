// Requests to the server. Addresses are relative, so the page works under a proxy's path too.

import { askForKey, currentKey } from "./key.js";

export const BASE_URL = new URL("v1", location.href).href;

const UNREACHABLE = "The server does not answer. Check that it is still running.";
const CUT_SHORT = "The connection ended before the reply did.";

/** The server's own refusal or failure, in its words. */
export class ApiError extends Error {
  constructor(body, response) {
    // Ollama's routes give only a string.
    const error = typeof body?.error === "string" ? { message: body.error } : body?.error;
    super(error?.message ?? `The server answered ${response.status} ${response.statusText}`);
    this.code = error?.code;
    this.status = response.status;
  }
}

/** Resolves to a successful response. `json` is the body, and makes it a POST. */
export async function request(path, { json, ...options } = {}) {
  const sending = json && { method: "POST", body: JSON.stringify(json) };
  for (;;) {
    const key = currentKey();
    const headers = { accept: "application/json" };
    if (json) headers["content-type"] = "application/json";
    if (key) headers.authorization = `Bearer ${key}`;
    const init = { cache: "no-store", ...sending, ...options, headers };
    const response = await fetch(path, init).catch(failWith(UNREACHABLE));
    if (response.ok) return response;
    if (response.status !== 401) {
      throw new ApiError(await response.json().catch(() => null), response);
    }
    if (key === currentKey()) await askForKey();
  }
}

export async function requestJson(path, options) {
  return (await request(path, options)).json().catch(failWith(CUT_SHORT));
}

/** The caller leaves at its stream's last line. If the connection ends first, this throws. */
export async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(failWith(CUT_SHORT));
    if (done) throw new Error(CUT_SHORT);
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

const failWith = (message) => (cause) => {
  throw new Error(message, { cause });
};
