// A JSON schema as people paste it: bare, in a code fence, or in the wrapper that an API wants.
// Sent as it is, a wrapper would be a schema with no keywords, which allows anything.

const FENCED = /^```\w*\s*(.*?)\s*```$/s;
const WRAPPERS = [
  ...["response_format", "text", "output_config", "format", "json_schema", "schema"],
  ...["function", "parameters", "input_schema"],
];
const TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"];
const KEYWORDS = ["$ref", "allOf", "anyOf", "oneOf", "const", "enum"];
const IMPLIED_TYPES = {
  properties: "object",
  items: "array",
  prefixItems: "array",
  pattern: "string",
};

export function parseSchema(typed) {
  const text = typed.trim().replace(FENCED, "$1");
  // As when one field is copied out of a request.
  const parsed = JSON.parse(text.startsWith('"') ? `{${text.replace(/,$/, "")}}` : text);
  const schema = unwrapped(parsed);
  if (schema) return schema;
  throw new Error('This would allow any reply. Give it a "type", as in {"type": "array"}.');
}

function unwrapped(given) {
  if (typeof given !== "object" || !given || Array.isArray(given)) return null;
  if (given.type === "json_object" && !given.schema) return { type: "object" };
  const isTyped = [given.type].flat().some((type) => TYPES.includes(type));
  if (isTyped || KEYWORDS.some((keyword) => keyword in given)) return given;
  const wrapped = WRAPPERS.map((name) => unwrapped(given[name])).find(Boolean);
  if (wrapped) return wrapped;
  // Without its type, `properties` would still allow an endless string.
  const implying = Object.keys(IMPLIED_TYPES).find((keyword) => keyword in given);
  return implying ? { type: IMPLIED_TYPES[implying], ...given } : null;
}
