// Numbers and causes in words.

const ABSENT = "\u2013";

const CAUSE_NAMES = {
  overflow: "Overflow",
  underflow: "Underflow",
  cancellation: "Cancellation",
  integer_precision: "Lost integer precision",
  outliers: "Outliers",
  mixed_ranges: "Mixed ranges",
  clipping: "Clipping",
  rounding: "Rounding",
};

const WHOLE_NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const grouped = (value) => WHOLE_NUMBERS.format(value);
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

function magnitude(value) {
  if (value === Infinity) return "infinite";
  if (value === 0) return "0";
  if (value < 1e-3 || value >= 1e6) return value.toExponential(1).replace(/\.0|\+/g, "");
  return value >= 100 ? grouped(value) : String(Number(value.toPrecision(3)));
}

function percent(fraction) {
  if (fraction === undefined) return ABSENT;
  return fraction === Infinity ? "infinite" : `${magnitude(100 * fraction)}%`;
}

function share(fraction) {
  if (fraction === 0) return ABSENT;
  return fraction < 0.001 ? "<0.1%" : `${Number((100 * fraction).toFixed(1))}%`;
}

function duration(seconds) {
  if (seconds === 0) return ABSENT;
  if (seconds < 1e-3) return `${magnitude(1e6 * seconds)} \u00b5s`;
  return seconds < 1 ? `${magnitude(1e3 * seconds)} ms` : `${magnitude(seconds)} s`;
}

function size(bytes) {
  if (bytes < 1e3) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
