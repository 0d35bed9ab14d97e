// The API key, and the dialog that asks for it.

import { byId } from "../ui/dom.js";
import { forget, load, save } from "../store/preferences.js";

const dialog = byId("key");
const fields = dialog.querySelector("form").elements;
let key = load("key", "sessionStorage") ?? load("key");
let asking = null;

export const currentKey = () => key;

/** Resolves once a key is given. All who ask meanwhile share one dialog. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    byId("key-problem").hidden = !key;
    forget("key");
    forget("key", "sessionStorage");
    dialog.returnValue = "";
    dialog.onclose = () => {
      // Nothing works without a key, so Escape has nowhere to go back to.
      if (!dialog.returnValue) return dialog.showModal();
      key = fields.key.value.trim();
      save("key", key, fields.remember.checked ? "localStorage" : "sessionStorage");
      fields.key.value = "";
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}
