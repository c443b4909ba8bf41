// Each tensor's magnitudes, against the limits of a 16-bit format. Quantised formats have none of
// their own, since a scale moves their range.

const LIMITS = {
  fp16: { largest: 65504, normal: 2 ** -14, subnormal: 2 ** -24 },
  // It has fp32's range. Its subnormals lie too close to its normals to be drawn apart.
  bf16: { largest: 3.39e38, normal: 2 ** -126 },
};

function limitingFormat({ format, nodes }) {
  if (format in LIMITS) return format;
  return Object.keys(LIMITS).find((name) => nodes.some((node) => node.format === name));
}

function drawRanges(plot, nodes, ceiling) {
  const drawBars = (colour, opacity, leastWidth, isIncluded) => {
    const width = clamp(plot.step * 0.6, leastWidth, 14);
    plot.use(colour, opacity);
    for (const { position, smallest, largest } of nodes.filter(isIncluded)) {
      const height = Math.max(plot.y(smallest) - plot.y(largest), 2);
      plot.pen.fillRect(plot.x(position) - width / 2, plot.y(largest), width, height);
    }
  };
  drawBars("wide", 0.7, 1, (node) => !computesNarrow(node));
  drawBars("accent", 0.55, 1, computesNarrow);
  drawBars("bad", 1, 2, (node) => node.largest > ceiling);
}

function rangeCaption(report) {
  const format = limitingFormat(report);
  const tooLarge = format ? `, red where it is too large for ${format}` : "";
  return `Smallest to largest magnitude: blue where the node computes narrow${tooLarge}`;
}

function rangeChart(report) {
  // One stray tiny value must not squeeze the limits together.
  const MOST_DECADES_BELOW_NORMAL = 8;
  const limits = LIMITS[limitingFormat(report)] ?? {};
  const magnitudes = report.nodes.flatMap((node) => [node.smallest, node.largest]);
  const [low, high] = decadesOf([...Object.values(limits), ...magnitudes]);
  const floor = Math.floor(Math.log10(limits.normal ?? 0)) - MOST_DECADES_BELOW_NORMAL;
  return {
    decades: [Math.max(low, floor), high],
    hasInfinity: magnitudes.includes(Infinity),
    describe: magnitude,
    heightOf: (node) => node.largest,
    draw(plot, visible) {
      drawRanges(plot, visible.filter((node) => node.largest > 0), limits.largest ?? Infinity);
      for (const [name, value] of Object.entries(limits)) {
        plot.limit(value, `${name} ${magnitude(value)}`, name === "largest" ? "bad" : "text");
      }
    },
  };
}
