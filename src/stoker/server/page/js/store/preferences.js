// Small values that are needed at once or belong to one tab: the key, the model, the open chat.

const PREFIX = "stoker:v1:";

/** Web storage throws where the browser forbids it or has run out of it. */
export function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

export const load = (name, place = "localStorage") =>
  attempt(() => JSON.parse(window[place].getItem(PREFIX + name)));

export const save = (name, value, place = "localStorage") =>
  attempt(() => window[place].setItem(PREFIX + name, JSON.stringify(value)));

export const forget = (name, place = "localStorage") =>
  attempt(() => window[place].removeItem(PREFIX + name));
