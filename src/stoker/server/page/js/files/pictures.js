// A picture as a data URL that the server reads, and small enough to send again with every turn.

const LARGEST_KEPT_BYTES = 2 ** 20;
const LONGEST_SIDE = 2048;
const QUALITY = 0.9;
const SIGNATURES = {
  png: /^\x89PNG/,
  jpeg: /^\xff\xd8\xff/,
  gif: /^GIF8[79]a/,
  webp: /^RIFF.{4}WEBP/s,
};

/** By its content, as names are often wrong. Undefined unless the server reads that format. */
export async function formatOf(file) {
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  return Object.keys(SIGNATURES).find((format) => SIGNATURES[format].test(start));
}

export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch((cause) => {
    throw new Error("This browser cannot open that picture. Save it as PNG or JPEG.", { cause });
  });
  const format = await formatOf(file);
  const isFit = format && file.size <= LARGEST_KEPT_BYTES;
  return asDataUrl(isFit ? new Blob([file], { type: `image/${format}` }) : await redrawn(bitmap));
}

function redrawn(bitmap) {
  const scale = Math.min(LONGEST_SIDE / Math.max(bitmap.width, bitmap.height), 1);
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height); // JPEG would make what is transparent black.
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: QUALITY });
}

function asDataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
