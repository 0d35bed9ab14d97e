// A card with one figure, and a chart of its recent past.

import { element, svg } from "../ui/dom.js";
import { WINDOW_SECONDS } from "./history.js";

const SIZE = 100;
/** The chart spans the first of these that holds all its samples. */
const SPANS_SECONDS = [30, 60, WINDOW_SECONDS];

/** `series` maps a sample's field to its name. The scale is `least` times a power of two. */
export function chartCard({ title, series, least, format }, samples, figure, remark) {
  const fields = Object.keys(series);
  const peak = Math.max(least, ...samples.flatMap((each) => fields.map((field) => each[field])));
  const top = least * 2 ** Math.ceil(Math.log2(peak / least));
  const age = samples.at(-1).time - samples[0].time;
  const span = SPANS_SECONDS.find((each) => each >= age) ?? WINDOW_SECONDS;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": true },
    svg("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` }),
    ...fields.map((field, index) => trace(samples, field, { top, span }, index)).reverse(),
  );
  const legend = Object.values(series).map((name, index) =>
    element("span", { className: `key series-${index}` }, name),
  );
  return element(
    "section",
    { className: "card chart", ariaLabel: title },
    element("h2", {}, title),
    element("p", {}, element("strong", {}, figure), ` ${remark}`),
    element("small", {}, format(top)),
    plot,
    element("footer", {}, element("span", {}, `${span} s ago`), ...legend),
  );
}

function trace(samples, field, { top, span }, index) {
  const now = samples.at(-1).time;
  const x = (sample) => (SIZE * (1 - (now - sample.time) / span)).toFixed(2);
  const y = (sample) => (SIZE * (1 - sample[field] / top)).toFixed(2);
  const line = `M${samples.map((sample) => `${x(sample)} ${y(sample)}`).join("L")}`;
  return svg(
    "g",
    { class: `series-${index}` },
    svg("path", { class: "area", d: `${line}V${SIZE}H${x(samples[0])}Z` }),
    svg("path", { class: "line", d: line }),
  );
}
