// A card with one figure, and a chart of its recent past.

import { element, svg } from "../ui/dom.js";
import { WINDOW_SECONDS } from "./history.js";

const SIZE = 100;
/** The chart spans the first of these that holds all its samples. */
const SPANS_SECONDS = [30, 60, WINDOW_SECONDS];

/**
 * `series` maps a sample's field to its name. The scale is `least` times a power of two.
 * The chart's right edge is the time `end`.
 */
export function chartCard({ title, series, least, format }, { samples, end }, [figure, remark]) {
  const fields = Object.keys(series);
  const peak = Math.max(least, ...samples.flatMap((each) => fields.map((field) => each[field])));
  const top = least * 2 ** Math.ceil(Math.log2(peak / least));
  const age = end - (samples[0]?.time ?? end);
  const span = SPANS_SECONDS.find((each) => each >= age) ?? WINDOW_SECONDS;
  const legend = Object.values(series).map((name, index) =>
    element("span", { className: `key series-${index}` }, name),
  );
  return element(
    "section",
    { className: "card chart", ariaLabel: title },
    element("h2", {}, title),
    element("p", {}, element("strong", {}, figure), ` ${remark}`),
    element("small", {}, format(top)),
    plot(stretches(samples), fields, { top, span, end }),
    element("footer", {}, element("span", {}, `${span} s ago`), ...legend),
  );
}

/** Splits the samples at each gap, so that nothing is drawn across one. */
function stretches(samples) {
  const found = [];
  for (const sample of samples) {
    if (sample.afterGap || !found.length) found.push([]);
    found.at(-1).push(sample);
  }
  return found;
}

function plot(stretches, fields, scale) {
  const traces = fields.map((field, index) => {
    const paths = stretches.flatMap((samples) => trace(samples, field, scale));
    return svg("g", { class: `series-${index}` }, ...paths);
  });
  return svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": true },
    svg("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` }),
    ...traces.reverse(),
  );
}

function trace(samples, field, { top, span, end }) {
  const known = samples.filter((sample) => sample[field] !== null);
  if (!known.length) return [];
  const x = (sample) => (SIZE * (1 - (end - sample.time) / span)).toFixed(2);
  const y = (sample) => (SIZE * (1 - sample[field] / top)).toFixed(2);
  const line = `M${known.map((sample) => `${x(sample)} ${y(sample)}`).join("L")}`;
  return [
    svg("path", { class: "area", d: `${line}V${SIZE}H${x(known[0])}Z` }),
    svg("path", { class: "line", d: line }),
  ];
}
