// In the data an infinite figure is null, and one that does not apply is absent.
function readReport() {
  const report = JSON.parse(byId("data").textContent, (_, value) => value ?? Infinity);
  report.nodes.forEach((node, position) => (node.position = position));
  report.causes = report.causes.map((position) => report.nodes[position]);
  report.causes.forEach((node, index) => (node.rank = index + 1));
  return report;
}

function showReport(report) {
  const table = new NodeTable(report.nodes);
  const reveal = (node) => table.reveal(node);
  showVerdict(report);
  showCauses(report.causes, reveal);
  showRepairs(report.repairs);
  showModules(report, (text) => table.filterBy(text));
  showTradeOffs(report);
  byId("range-caption").textContent = rangeCaption(report);
  const charts = { "error-chart": errorChart(report), "range-chart": rangeChart(report) };
  showCharts(charts, report.nodes, reveal);
}

showReport(readReport());
