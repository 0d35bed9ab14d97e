// A request as code to paste elsewhere. The code names a variable for the key, and never holds it.

const KEY_VARIABLE = "STOKER_API_KEY";
const KEY_ADVICE = `Set ${KEY_VARIABLE} to your API key first`;
const UNKNOWN_TO_THE_SDK = ["top_k", "min_p", "repetition_penalty", "thinking_budget", "truncate"];
const INDENT = "    ";

// Not every shell takes a pasted comment, so the advice is in the expansion, which also stops it.
export function asCurl(baseUrl, body, needsKey) {
  return [
    `curl ${shellQuoted(`${baseUrl}/chat/completions`)}`,
    ...(needsKey ? [`-H "Authorization: Bearer \${${KEY_VARIABLE}:?${KEY_ADVICE}}"`] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellQuoted(JSON.stringify(body, null, 2))}`,
  ].join(" \\\n  ");
}

export function asPython(baseUrl, body, needsKey) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  const extra = given.filter(([name]) => UNKNOWN_TO_THE_SDK.includes(name));
  const named = given.filter((entry) => !extra.includes(entry));
  if (extra.length) named.push(["extra_body", Object.fromEntries(extra)]);
  const key = needsKey ? `os.environ["${KEY_VARIABLE}"]` : '"unused"';
  return [
    "# Needs the OpenAI SDK: pip install openai",
    ...(needsKey ? [`# ${KEY_ADVICE}.`, "import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${literal(baseUrl)}, api_key=${key})`,
    "reply = client.chat.completions.create(",
    ...named.map(([name, value]) => `${INDENT}${name}=${literal(value, INDENT)},`),
    ")",
    "print(reply.choices[0].message.content)",
    "",
  ].join("\n");
}

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function literal(value, margin = "") {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = margin + INDENT;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Array.isArray(value)
    ? value.map((item) => literal(item, inner))
    : Object.entries(value).map(([name, item]) => `${literal(name)}: ${literal(item, inner)}`);
  const oneLine = open + items.join(", ") + close;
  if (oneLine.length <= 72 && !oneLine.includes("\n")) return oneLine;
  return `${open}\n${items.map((item) => `${inner}${item},\n`).join("")}${margin}${close}`;
}
