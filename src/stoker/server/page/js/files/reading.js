// From a user's file to what a model can read: text, a picture, or the transcript of a recording.

import { requestJson } from "../api/request.js";
import { onStatus } from "../api/status.js";
import { bytes } from "../ui/format.js";
import { formatOf, readPicture } from "./pictures.js";
import { decodeText } from "./text.js";

/** About a million tokens, which no model's context holds. */
const LARGEST_TEXT_BYTES = 4 * 2 ** 20;
const SNIFFED_BYTES = 4096;
const RECORDING_NAME = /\.(aac|aiff?|amr|caf|flac|m4a|mkv|mp3|mp4|og[ag]|opus|wav|webm)$/i;

let speechModel;
onStatus(({ models }) => {
  const able = models.filter(({ task }) => task === "transcription");
  speechModel = (able.find(({ loaded }) => loaded) ?? able[0])?.id;
});

/** Resolves to its `name`, `kind` and `data`. A refusal gives the reason and the cure. */
export async function readAttachment(file, model, signal) {
  const kind = await kindOf(file).catch((cause) => {
    throw new Error("It cannot be read. If it is a folder, attach the files in it.", { cause });
  });
  if (!file.size) throw new Error("It is empty.");
  if (!kind)
    throw new Error("It is not text, a picture or a recording. Copy its text, or save it as text.");
  const read = { text: readText, picture: readSeenPicture, recording: transcribe }[kind];
  return { name: file.name, kind, data: await read(file, model, signal) };
}

// The content decides first: systems call TypeScript a video, and SVG is text to a model.
async function kindOf(file) {
  if (await formatOf(file)) return "picture";
  if ((await decodeText(file.slice(0, SNIFFED_BYTES))) !== null) return "text";
  if (file.type.startsWith("image/")) return "picture";
  if (/^(audio|video)\//.test(file.type) || RECORDING_NAME.test(file.name)) return "recording";
}

async function readText(file) {
  if (file.size > LARGEST_TEXT_BYTES) {
    throw new Error(
      `At ${bytes(file.size)}, it is more text than a model can read. Attach a part.`,
    );
  }
  const text = await decodeText(file);
  if (text === null) throw new Error("Only its start is text. Attach the part that is.");
  return text;
}

async function readSeenPicture(file, model, signal) {
  // If the server cannot say now, it will when the picture is sent.
  const about = await requestJson("api/show", { json: { model }, signal }).catch(() => null);
  if (about && !about.capabilities.includes("vision")) {
    throw new Error(`${model} does not read pictures. Choose a model with vision.`);
  }
  return readPicture(file);
}

async function transcribe(file, _, signal) {
  if (!speechModel) {
    throw new Error(
      "A recording needs a speech-to-text model, and none is served. " +
        "Add one to the server, such as openai/whisper-small.",
    );
  }
  const body = new FormData();
  body.append("model", speechModel);
  body.append("file", file);
  const { text } = await requestJson("v1/audio/transcriptions", { method: "POST", body, signal });
  if (!text.trim()) throw new Error("No speech was heard in it.");
  return text.trim();
}
