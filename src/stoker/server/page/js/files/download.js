// Hands text to the browser as a file to save.

import { element } from "../ui/dom.js";

/** In code points. File systems allow 255 bytes. */
const LONGEST_NAME = 50;
const KEPT_MS = 60_000;
const TYPES = { json: "application/json", md: "text/markdown" };

export function download(title, extension, text) {
  const href = URL.createObjectURL(new Blob([text], { type: TYPES[extension] }));
  element("a", { href, download: `${fileName(title)}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}

/** With no path, and no hidden character that could disguise the extension. */
function fileName(title) {
  const plain = title.replace(/[\p{C}\s/\\:*?"<>|%]+/gu, " ").replace(/^[ .~-]+/, "");
  return (
    [...plain]
      .slice(0, LONGEST_NAME)
      .join("")
      .replace(/[ .]+$/, "") || "Conversation"
  );
}
