// The fields of a message that are exported, imported and migrated.

const TYPES = {
  model: "string",
  ending: "string",
  error: "string",
  ignored: "string",
  isJson: "boolean",
  tooLong: "boolean",
  leftOut: "number",
  firstTokenSeconds: "number",
};
const USAGE_TYPES = { tokensPerSecond: "number", promptTokens: "number", reusedTokens: "number" };

/** Its words and what is known about them. A note of the wrong type is dropped. */
export function fieldsOf(message) {
  const { role, content, reasoning, usage } = message;
  if (role !== "assistant") return { role, content };
  const figures = typed(usage ?? {}, USAGE_TYPES);
  return {
    role,
    content,
    reasoning: typeof reasoning === "string" ? reasoning : "",
    ...typed(message, TYPES),
    ...("promptTokens" in figures && "reusedTokens" in figures && { usage: figures }),
  };
}

const typed = (object, types) =>
  Object.fromEntries(
    Object.entries(types)
      .filter(([name, type]) => typeof object[name] === type)
      .map(([name]) => [name, object[name]]),
  );
