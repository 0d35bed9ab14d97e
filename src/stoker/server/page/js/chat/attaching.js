// Files that are chosen, pasted or dropped, on their way into the draft.

import { storeAttachment } from "../conversations/attachments.js";
import { changeDraft, draftOf } from "../conversations/drafts.js";
import { readAttachment } from "../files/reading.js";
import { chosenModel } from "../settings/picker.js";
import { onChange, wasDeleted } from "../store/records.js";
import { byId, patchChildren } from "../ui/dom.js";
import { clearNotice, showNotice } from "../ui/notices.js";
import { showView } from "../ui/views.js";
import { draftChips, pendingChip } from "./chips.js";
import { currentId, onOpen } from "./current.js";

const pending = new Set();
let refusals = [];

export function startAttaching() {
  const chooser = byId("files");
  byId("attach").onclick = () => chooser.click();
  chooser.onchange = () => {
    attach(chooser.files);
    chooser.value = "";
  };
  byId("message").onpaste = (event) => {
    const { files, types } = event.clipboardData;
    // Spreadsheets and word processors add a picture of the text that was copied.
    if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
    event.preventDefault();
    attach(files);
  };
  acceptDrops();
  onChange((records) => records.some(({ kind }) => kind === "draft") && draw());
  onOpen(() => {
    clearNotice("attaching");
    draw();
  });
}

/** False, after saying why, while a file of the open conversation is still being read. */
export function attachmentsAreReady() {
  const [first] = pendingHere();
  if (!first) clearNotice("attaching");
  else tell(`${first.file.name} is still being read. Wait for it, or remove it.`);
  return !first;
}

const pendingHere = () => [...pending].filter(({ conversation }) => conversation === currentId());

const tell = (text) => showNotice("attaching", text, { dismissible: true });

/** Anywhere on the page, or the browser would open the file in its place. */
function acceptDrops() {
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      byId("composer").classList.toggle("dropping", type === "dragover");
      if (type !== "drop") return;
      showView("chat");
      attach(event.dataTransfer.files);
    });
  }
}

/** One at a time, so that they keep their order. They go to the conversation that is open now. */
async function attach(files) {
  const conversation = currentId();
  const jobs = [...files].map((file) => ({ file, conversation, control: new AbortController() }));
  for (const job of jobs) pending.add(job);
  refusals = [];
  clearNotice("attaching");
  draw();
  for (const job of jobs) {
    await addToDraft(job).catch((error) => {
      if (!job.control.signal.aborted)
        refusals.push(`${job.file.name} was not attached. ${error.message}`);
    });
    pending.delete(job);
    if (refusals.length) tell(refusals.join("\n"));
    else clearNotice("attaching");
    draw();
  }
}

async function addToDraft({ file, conversation, control: { signal } }) {
  const read = await readAttachment(file, chosenModel(), signal);
  if (signal.aborted || wasDeleted(conversation)) return;
  const draft = draftOf(conversation);
  changeDraft(draft, { attachments: [...draft.attachments, storeAttachment(conversation, read)] });
}

function draw() {
  const cancel = (job) => () => {
    job.control.abort();
    pending.delete(job);
    draw();
  };
  const list = byId("attachments");
  patchChildren(list, draftChips(draftOf(currentId())));
  list.append(...pendingHere().map((job) => pendingChip(job.file.name, cancel(job))));
  list.hidden = !list.firstChild;
}
