// Numbers as people type them. A browser's own number field drops the comma of 0,7 and reads 7.

const DECIMAL = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const IN_THOUSANDS = /^[+-]?[1-9]\d{0,2}([.,'’_ ])\d{3}(\1\d{3})*$/;

export function parseNumber(typed, { whole, min = -Infinity, max = Infinity }) {
  let text = typed.normalize("NFKC").trim().replace("−", "-");
  if (whole && IN_THOUSANDS.test(text)) text = text.replace(/[^\d-]/g, "");
  const value = DECIMAL.test(text) ? Number(text.replace(",", ".")) : NaN;
  if (whole && !Number.isInteger(value)) throw new Error("Write a whole number, such as 40.");
  if (Number.isNaN(value)) throw new Error("Write a number, such as 0.7.");
  if (value < min) throw new Error(`The least is ${min}.`);
  if (value > max) throw new Error(`The most is ${max}.`);
  if (whole && !Number.isSafeInteger(value)) throw new Error("Write at most 15 digits.");
  return value;
}
