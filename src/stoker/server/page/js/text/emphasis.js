// Pairing the marks of emphasis. Stricter than CommonMark, so that the stars of `2*3*4` and
// `*.py,*.js` stay, and looser beside scripts that put no space between words.

const TAGS = { "*": "em", _: "em", "**": "strong", __: "strong", "~~": "del" };
const UNSPACED = /[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{scx=Hang}\p{scx=Thai}]/u;
const ALPHANUMERIC = /[\p{L}\p{N}]/u;
// Of the marks still open, so that a model in a loop cannot make pairing slow or deep.
const MOST_OPEN = 16;

/** Nests what lies between two `marks` tokens in a token of `tag`. Other marks stay as they are. */
export function pairMarks(tokens) {
  const source = tokens.map(({ raw }) => raw).join("");
  const paired = [];
  const open = [];
  let end = 0;
  for (const token of tokens) {
    end += token.raw.length;
    if (token.type !== "marks") {
      paired.push(token);
      continue;
    }
    const before = source[end - token.raw.length - 1] ?? " ";
    const run = { ...token, end, before, after: source.slice(end, end + 2) || " " };
    while (run.raw && close(run, open, paired, source));
    if (!run.raw) continue;
    if (canOpen(run)) open.push({ run, index: paired.length });
    if (open.length > MOST_OPEN) open.shift();
    paired.push(run);
  }
  return paired;
}

/** Spends some of the run's marks on the nearest opener that suits, and says if there was one. */
function close(run, open, paired, source) {
  const inside = (opener) => source.slice(opener.end, run.end - run.raw.length);
  const nearest = open.findLastIndex(
    ({ run: opener }) => match(opener.raw, run.raw) && canClose(opener, inside(opener), run),
  );
  if (nearest < 0) return false;
  const { run: opener, index } = open[nearest];
  const marks = match(opener.raw, run.raw);
  paired.push({ type: "emphasis", tag: TAGS[marks], tokens: paired.splice(index + 1) });
  opener.raw = opener.raw.slice(marks.length);
  run.raw = run.raw.slice(marks.length);
  open.length = opener.raw ? nearest + 1 : nearest;
  return true;
}

/** The marks that two runs have in common. A run of three serves as one and two. */
function match(opener, closer) {
  if (opener[0] !== closer[0] || Math.max(opener.length, closer.length) > 3) return undefined;
  if (opener.length + closer.length === 3) return undefined;
  const marks = opener.slice(0, Math.min(opener.length, closer.length, 2));
  return marks in TAGS ? marks : undefined;
}

function canOpen({ raw, before, after }) {
  if (/^\s/.test(after)) return false;
  if (raw.length === 1) return !/[\p{L}\p{N})\]}/\\.^=<>]/u.test(before);
  if (UNSPACED.test(before + after[0])) return true;
  if (before === "/") return ALPHANUMERIC.test(after[0]);
  return !/[\p{L}\p{N})\]}\\]/u.test(before);
}

function canClose(opener, inside, { raw, before, after }) {
  if (/\s/.test(before) || /^\.[a-z]/.test(after)) return false;
  if (before === "/" && inside.startsWith("/")) return false;
  if (raw === "__" && /^\w+$/.test(inside)) return false;
  if (raw.length === 1 || opener.raw.length === 1) {
    return ALPHANUMERIC.test(inside) && (UNSPACED.test(after[0]) || !/^[\p{L}\p{N}(]/u.test(after));
  }
  if (!ALPHANUMERIC.test(after[0]) || UNSPACED.test(before + after[0])) return true;
  // As in `**H**yper` and `**Note:**this`.
  return raw[0] === "*" && /^\p{L}+$|[:：]$/u.test(inside);
}
