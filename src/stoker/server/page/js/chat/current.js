// Which conversation this tab shows.

import { newId } from "../store/ids.js";
import { load, save } from "../store/preferences.js";

const listeners = new Set();
let current = null;

export const currentId = () => current;

/** It is given the message to bring into view, if any. */
export const onOpen = (listener) => listeners.add(listener);

/** With no id, a new one. */
export function open(id = newId(), messageId = null) {
  current = id;
  save("open", id, "sessionStorage");
  for (const listener of listeners) listener(messageId);
}

export const lastOpenId = () => load("open", "sessionStorage") ?? undefined;
