// The verdict: error against budget, size, and each output's details.

const toneOf = (error, budget) => (error <= budget ? "good" : "bad");
const computesNarrow = (node) => ["fp16", "bf16", "int16", "int8", "fp8"].includes(node.format);

function figure(label, value, note, gauge, tone = "") {
  return element("div", "figure", [
    element("div", "quiet", label),
    element("span", `value ${tone}`, value),
    element("span", "quiet", note),
    gauge,
  ]);
}

// The gauge is logarithmic, with the budget marked in its middle.
function errorFigure(label, error, budget) {
  const DECADES = 5;
  const tone = toneOf(error, budget);
  const gauge = bar(error === 0 ? 0 : 0.5 + Math.log10(error / budget) / DECADES, tone);
  gauge.append(element("div", "mark"));
  return figure(label, percent(error), `budget ${percent(budget)}`, gauge, tone);
}

function sizeFigure({ bytes_before: before, bytes_after: after }) {
  const note = before === after ? "unchanged" : `from ${size(before)}`;
  return figure("Size", size(after), note, bar(after / before, "plain"));
}

function narrowFigure(allNodes) {
  const nodes = allNodes.filter((node) => node.format !== "fused");
  const narrow = nodes.filter(computesNarrow).length;
  const weightsOnly = nodes.filter((node) => node.format.endsWith("weights")).length;
  const [label, count] =
    weightsOnly > narrow
      ? ["Nodes with narrow weights only", weightsOnly]
      : ["Nodes that compute narrow", narrow];
  const gauge = bar(count / Math.max(nodes.length, 1), "plain");
  const fused = allNodes.length - nodes.length;
  const note = `of ${grouped(nodes.length)}${fused ? `; ${grouped(fused)} more are fused` : ""}`;
  return figure(label, grouped(count), note, gauge);
}

function headline({ format, error, fast_error, budget, within_budget, set_by }) {
  const amount = error === Infinity ? "has an infinite error" : `is off by ${percent(error)}`;
  const part = set_by ? ` That is set by ${printable(set_by)}.` : "";
  const finding = `In ${format}, this model ${amount}.${part}`;
  if (within_budget || fast_error > budget) return finding;
  return `${finding} Fast mode hides this; a device that rounds at every node would not.`;
}

function outputRow(output, budget) {
  const withError = (what, error) => `${what} (${percent(error)})`;
  // A label is a path, whose end tells samples apart.
  const label = output.worst_sample_label.split("/").at(-1) || output.worst_sample;
  const sample = withError(label, output.worst_sample_error);
  const channel = withError(output.worst_channel, output.worst_channel_error);
  const error = element("td", `number ${toneOf(output.error, budget)}`, percent(output.error));
  error.title = `strict ${percent(output.strict_error)}, fast ${percent(output.fast_error)}`;
  return element("tr", "", [
    clipped("td", "name", output.name),
    error,
    element("td", "number", magnitude(output.max_absolute_error)),
    element("td", "number", Number.isFinite(output.cosine) ? output.cosine.toFixed(6) : ABSENT),
    element("td", "number", percent(output.top1_agreement)),
    clipped("td", "", sample),
    element("td", "", "worst_channel" in output ? channel : ABSENT),
  ]);
}

function showVerdict(report) {
  const { budget, nodes } = report;
  document.title = `${printable(report.title)} \u00b7 narrowcast`;
  byId("title").textContent = printable(report.title);
  const scope = [report.format, counted(nodes.length, "node"), counted(report.samples, "sample")];
  byId("scope").textContent = scope.join(" \u00b7 ");
  byId("status").textContent = report.within_budget ? "Within budget" : "Over budget";
  byId("status").classList.add(report.within_budget ? "good" : "bad");
  byId("headline").textContent = headline(report);
  byId("figures").append(
    errorFigure("Error in strict mode", report.strict_error, budget),
    errorFigure("Error in fast mode", report.fast_error, budget),
    ...(report.engine ? [errorFigure(`Error in ${report.engine}`, report.engine_error, budget)] : []),
    sizeFigure(report),
    narrowFigure(nodes),
  );
  const outputs = Object.entries(report.outputs).map(([name, output]) => ({ name, ...output }));
  outputs.sort((a, b) => compare(b.error, a.error));
  const render = (output) => outputRow(output, budget);
  showFirstFew(byId("outputs"), byId("more-outputs"), outputs, render);
}
