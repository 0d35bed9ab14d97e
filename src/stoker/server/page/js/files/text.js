// A file's bytes as text, in the encodings that editors and spreadsheets save.

// Tabs, line and page breaks, Ctrl-Z and a terminal's escapes occur in text.
const BINARY = /[\x00-\x06\x0e-\x19]/;

/** Null if it is not text. */
export async function decodeText(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  const text = new TextDecoder(encodingOf(bytes)).decode(bytes);
  return BINARY.test(text) || text.startsWith("%PDF-") ? null : text;
}

function encodingOf(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  // A log that was cut in the middle of a character is still UTF-8.
  const text = new TextDecoder().decode(bytes);
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  const damaged = text.includes("\ufffd") && count(/\ufffd/g) > count(/[^\x00-\x7f\ufffd]/g);
  return damaged ? "windows-1252" : "utf-8";
}
