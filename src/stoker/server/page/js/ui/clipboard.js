// Copying, and the brief word that it is done.

import { byId } from "./dom.js";

const TOAST_MS = 2500;

let toastTimer;

export async function copy(text) {
  const copied = await navigator.clipboard?.writeText(text).then(
    () => true,
    () => false,
  );
  toast(copied || copyTheOldWay(text) ? "Copied" : "The browser does not allow copying here.");
}

// The clipboard API is missing over plain HTTP from another machine.
function copyTheOldWay(text) {
  const fill = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text);
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

function toast(text) {
  const node = byId("toast");
  node.togglePopover(true);
  node.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => node.togglePopover(false), TOAST_MS);
}
