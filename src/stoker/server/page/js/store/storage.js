// What the page keeps in the browser. Each conversation has its own entry, so tabs do not clash.

const PREFIX = "stoker:v1:";
const CONVERSATION = "conversation:";

// Any of this throws where the browser forbids storage or has run out of it.
function attempt(action, otherwise = () => null) {
  try {
    return action();
  } catch {
    return otherwise();
  }
}

export const load = (name, place = "localStorage") =>
  attempt(() => JSON.parse(window[place].getItem(PREFIX + name)));

export const save = (name, value, place = "localStorage") =>
  attempt(
    () => window[place].setItem(PREFIX + name, JSON.stringify(value)),
  );

export const forget = (name, place = "localStorage") =>
  attempt(() => window[place].removeItem(PREFIX + name));

export function newConversation() {
  return { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), messages: [] };
}

export function loadConversation(id) {
  const found = load(CONVERSATION + id);
  return Array.isArray(found?.messages) && found.messages.length ? found : null;
}

export function saveConversation(conversation) {
  save(CONVERSATION + conversation.id, { ...conversation, updated: Date.now() });
}

export const forgetConversation = (id) => forget(CONVERSATION + id);

/** The newest first. */
export function conversations() {
  const start = PREFIX + CONVERSATION;
  return (attempt(() => Object.keys(localStorage)) ?? [])
    .filter((name) => name.startsWith(start))
    .map((name) => loadConversation(name.slice(start.length)))
    .filter(Boolean)
    .sort((a, b) => b.updated - a.updated);
}
