// The API key, and the dialog that asks for it.

import { forget, load, save } from "../store/preferences.js";
import { byId } from "../ui/dom.js";

const dialog = byId("key");
const fields = dialog.querySelector("form").elements;
let key = load("key", "sessionStorage") ?? load("key");
/** Nothing works without a key then, so the dialog has nowhere to go back to. */
let isNeeded = false;
let asking = null;

export const currentKey = () => key;

/** After a refusal. Resolves once a key is given. All who ask meanwhile share one dialog. */
export function askForKey() {
  isNeeded = true;
  forgetKey();
  return showDialog();
}

/** Resolves once a key is given, or the user has thought better of it. */
export const offerKeyChange = showDialog;

function showDialog() {
  byId("key-title").textContent = isNeeded ? "This server needs a key" : "Use another key";
  byId("key-problem").hidden = !(isNeeded && key);
  byId("keep-key").hidden = isNeeded;
  asking ??= new Promise((resolve) => {
    byId("keep-key").onclick = () => dialog.close();
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (!dialog.returnValue && isNeeded) return dialog.showModal();
      if (dialog.returnValue) takeKey();
      fields.key.value = "";
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

function takeKey() {
  isNeeded = false;
  key = fields.key.value.trim();
  forgetKey();
  save("key", key, fields.remember.checked ? "localStorage" : "sessionStorage");
}

function forgetKey() {
  forget("key");
  forget("key", "sessionStorage");
}
