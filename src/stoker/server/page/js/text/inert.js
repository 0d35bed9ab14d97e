// Prose for another Markdown viewer, in which nothing becomes HTML or is fetched.

const LINK_TARGET = /\]\((?:https?:\/\/|mailto:)(?:[^\s<>()`]|\([^\s<>()`]*\))+(?: "[^"<>`]*")?\)/;
const TABLE_RULE = /^(?=.*-)(?=.*[|:])[ \t|:-]+$/m;
const PIECES = {
  // Any viewer reads these as this page does.
  safe: [/\\[\\`![\]]/, /<https?:\/\/[^\s<>`]+>/, LINK_TARGET],
  // Not in an address, which some viewers would extend over the opening backtick.
  code: [/(?=`)(?<!`|(?:\/\/|www\.)\S*)(?<ticks>`+)(?!`).+?(?<!`)\k<ticks>(?!`)/],
  image: [/!(?=\[[^\]]*\]\(https?:)/],
  lessThanInTex: [/<(?=\S)(?<=(?:\$[^\s$]|\\\()[^$]{0,80})(?=[^$>]{0,80}(?:\$|\\\)))/],
  active: [/<(?!=?(?:\s|$))/, /&(?=#?\w+;)/, /!\[/, /\][(:]/, /`/, /~(?=~~)/],
};
const PIECE = new RegExp(
  Object.entries(PIECES)
    .map(([name, patterns]) => `(?<${name}>${patterns.map(({ source }) => source).join("|")})`)
    .join("|"),
  "g",
);
// An address just before it would take a backslash from `\<`.
const DEFUSED = { "<": "&lt;", "&": "&amp;", "![": "!\\[", "](": "]\\(", "]:": "]\\:" };

/** Line by line, as a viewer may end a block at any of them. */
export function inertProse(text) {
  const inTable = TABLE_RULE.test(text);
  return text.trim().replace(/[^\n]+/g, (line) => inertLine(line, inTable));
}

/** To TeX `a< b` is `a<b`, and to Markdown it is no tag. */
export const inertTex = (tex) => inertProse(tex.replace(/<(?!\s)/g, "< "));

function inertLine(line, inTable) {
  return line.replace(PIECE, (found, ...rest) => {
    const { safe, code, image, lessThanInTex } = rest.at(-1);
    if (code) return inTable ? code.replace(/\\?\|/g, "\\|") : code;
    if (image) return "Image: ";
    if (lessThanInTex) return "< ";
    return safe ?? DEFUSED[found] ?? `\\${found}`;
  });
}
