// Error along the graph, against the budget.

function drawErrorCurve(plot, nodes) {
  if (nodes.length === 0) return;
  const { pen } = plot;
  pen.beginPath();
  for (const node of nodes) pen.lineTo(plot.x(node.position), plot.y(node.error));
  plot.use("accent");
  // Wider lines are far slower to draw, and at thousands of nodes they merge.
  pen.lineWidth = plot.step > 2 ? 1.5 : 1 / devicePixelRatio;
  pen.lineJoin = "round";
  pen.stroke();
  pen.lineTo(plot.x(nodes.at(-1).position), plot.bottom);
  pen.lineTo(plot.x(nodes[0].position), plot.bottom);
  plot.use("accent", 0.08);
  pen.fill();
}

function errorChart({ nodes, budget }) {
  // Nodes that stay wide are nearly exact, and would squeeze the rest into a corner.
  const MOST_DECADES_BELOW_BUDGET = 4;
  const errors = nodes.map((node) => node.error);
  const [low, high] = decadesOf([budget, ...errors]);
  return {
    decades: [Math.max(low, Math.floor(Math.log10(budget)) - MOST_DECADES_BELOW_BUDGET), high],
    hasInfinity: errors.includes(Infinity),
    describe: percent,
    heightOf: (node) => node.error,
    draw(plot, visible) {
      const measured = visible.filter((node) => node.error !== undefined);
      drawErrorCurve(plot, measured);
      plot.limit(budget, `budget ${percent(budget)}`, "text");
      for (const { position, error } of measured) {
        const infinite = error === Infinity;
        if (!infinite && plot.step < 6) continue;
        plot.use(error > budget ? "bad" : "accent");
        plot.dot(plot.x(position), plot.y(error), infinite ? 3.5 : 2);
      }
    },
  };
}
