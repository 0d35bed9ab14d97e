// Telling a formula from a price, a shell variable or an escaped bracket.

const DELIMITED = [
  { pattern: /^\$\$((?:\\[^]|[^\\`]){1,4000}?)\$\$(?!\$)/, display: true, suits: isPlausible },
  { pattern: /^\\\[((?:\\[^[]|[^\\`]){1,4000}?)\\\]/, display: true, suits: isPlausible },
  { pattern: /^\\\(((?:\\[^(]|[^\\`]){1,4000}?)\\\)/, display: false, suits: (tex) => tex.trim() },
  {
    // Not the second dollar of `$HOME/$USER` or `${a}${b}`, but that of `$n$th`.
    pattern: /^\$((?:\\.|[^\\$`\n]){1,1000})\$(?=th\b|(?![\w{($]))/,
    display: false,
    suits: (tex) => isPlausible(tex) && suitsSingleDollars(tex),
  },
];
const ENVIRONMENT = /^\\begin\{(equation|align|gather|multline)(\*?)\}[^`]{1,4000}?\\end\{\1\2\}/;
const SIGNS = /[\\^_=+{<>]/;
const PROSE = /\p{L}{2}[.,;:]?\s+[\p{L}\d]|\s\p{L}{2,}\s|["，。、]/u;

/** The formula that `source` starts with, if any. `before` is the character before it. */
export function formulaAt(source, before = "") {
  if (!/^[$\\]/.test(source) || /[\w$]/.test(before)) return undefined;
  const [environment] = ENVIRONMENT.exec(source) ?? [];
  if (environment) return { raw: environment, tex: environment, display: true };
  for (const { pattern, display, suits } of DELIMITED) {
    const [raw, tex] = pattern.exec(source) ?? [];
    if (raw && suits(tex)) return { raw, tex, display };
  }
  return undefined;
}

function isPlausible(tex) {
  return /^\s*[^\s$]/.test(tex) && (SIGNS.test(tex) || !PROSE.test(tex));
}

/** Padded on both sides or on neither, and not the gap between two shell variables. */
function suitsSingleDollars(tex) {
  if (/^\s/.test(tex)) return /\s$/.test(tex) && /[\\\p{L}=]|^ [\d.]+ $/u.test(tex);
  return !/[\s/:,=([]$/.test(tex) && !/^[A-Z_]{3,}\W/.test(tex);
}
