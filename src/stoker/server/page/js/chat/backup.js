// Export and import of all conversations, and the warning when the browser cannot keep them.

import { conversations } from "../conversations/conversations.js";
import { asJson } from "../conversations/exporting.js";
import { importConversations } from "../conversations/importing.js";
import { download } from "../files/download.js";
import { decodeText } from "../files/text.js";
import { watchForLoss } from "../store/database.js";
import { watchSaving } from "../store/saving.js";
import { byId } from "../ui/dom.js";
import { closeMenu } from "../ui/menu.js";
import { clearNotice, showNotice } from "../ui/notices.js";
import { switchTo } from "./sidebar.js";

const AT_RISK = "What is new will be lost when this tab closes.";
const CAUSES = {
  QuotaExceededError: `This browser's storage is full. ${AT_RISK} Export it, then delete some conversations or free some disk.`,
  VersionError: `A newer Stoker has used this browser's storage. ${AT_RISK} Export it, then reload the page or upgrade Stoker.`,
};
const ANY_OTHER = `This browser's storage is full or turned off. ${AT_RISK} Export it, then check the browser's settings for this site.`;
const NOT_OPEN =
  "This browser's storage has not opened yet. Until it does, earlier conversations are missing and nothing is saved.";
const ERASED =
  "The browser has erased or closed this site's storage. What this tab shows may be lost when it closes. To keep it, export it, reload the page and import it.";
const actions = { "Export all": exportAll };

export function startBackup() {
  const chooser = byId("import-file");
  byId("export-all").onclick = exportAll;
  byId("import").onclick = () => chooser.click();
  chooser.onchange = () => {
    if (chooser.files.length) importFile(chooser.files[0]);
    chooser.value = "";
  };
  watchSaving(warnOf);
  watchForLoss(() => showNotice("erased", ERASED, { actions, dismissible: true }));
}

/** Null ends the warning. */
export function warnOf(failure) {
  window.onbeforeunload = failure ? (event) => event.preventDefault() : null;
  if (!failure) return clearNotice("storage");
  showNotice("storage", CAUSES[failure.name] ?? ANY_OTHER, { actions });
}

export async function warnUntilOpen(opening) {
  showNotice("not open", NOT_OPEN, { actions });
  await opening;
  clearNotice("not open");
}

async function exportAll() {
  const today = new Date().toLocaleDateString("sv"); // Sweden writes dates as ISO 8601 does.
  download(`Stoker conversations ${today}`, "json", await asJson(conversations()));
}

async function importFile(file) {
  closeMenu();
  try {
    const text = await decodeText(file);
    const { added, known } = importConversations(text ?? "");
    if (added.length) switchTo(added[0]);
    const outcome = `Imported ${added.length} conversation${added.length === 1 ? "" : "s"}.`;
    const skipped = known ? ` ${known} ${known === 1 ? "was" : "were"} here already.` : "";
    showNotice("import", outcome + skipped, { calm: true, dismissible: true });
  } catch (error) {
    showNotice("import", `${file.name} was not imported. ${error.message}`, { dismissible: true });
  }
}
