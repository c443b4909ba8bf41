// What the charts of nodes share: nodes from left to right, a logarithmic scale, hovering and zooming.

const MARGIN = { left: 58, right: 112, top: 28, bottom: 22 };

// The powers of ten that enclose those of `values` that a logarithmic scale can show.
function decadesOf(values) {
  const logs = values.filter((value) => value > 0 && value < Infinity).map(Math.log10);
  if (logs.length === 0) return [-1, 1];
  const low = logs.reduce((a, b) => Math.min(a, b));
  const high = logs.reduce((a, b) => Math.max(a, b));
  return [Math.floor(low - 0.1), Math.ceil(high + 0.1)];
}

// A canvas, cleared for one drawing. Colours are named as in page.css.
class Drawing {
  constructor(canvas) {
    const { width, height } = canvas.getBoundingClientRect();
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    this.style = getComputedStyle(canvas);
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.textBaseline = "middle";
    this.left = MARGIN.left;
    this.right = width - MARGIN.right;
    this.top = MARGIN.top;
    this.bottom = height - MARGIN.bottom;
  }

  use(colour, opacity = 1) {
    this.pen.fillStyle = this.pen.strokeStyle = this.style.getPropertyValue(`--${colour}`);
    this.pen.globalAlpha = opacity;
  }

  text(text, x, y, align, weight = 400) {
    this.pen.font = `${weight} 11px ${this.style.fontFamily}`;
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  dot(x, y, radius) {
    this.pen.beginPath();
    this.pen.arc(x, y, radius, 0, 2 * Math.PI);
    this.pen.fill();
  }
}

function redrawOnChange(redraw) {
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}

// One drawing of the nodes from `first` up to `end`.
class Plot extends Drawing {
  constructor(canvas, { decades, hasInfinity }, { first, end }) {
    super(canvas);
    Object.assign(this, { first, end, decades, hasInfinity });
    // Infinity has a row of its own above the scale.
    if (hasInfinity) this.top += 24;
    this.step = (this.right - this.left) / Math.max(end - first, 1);
  }

  x(position) {
    return this.left + (position - this.first + 0.5) * this.step;
  }

  y(value) {
    if (value === Infinity) return MARGIN.top;
    const [low, high] = this.decades;
    const height = clamp((Math.log10(value) - low) / (high - low), 0, 1);
    return this.bottom - height * (this.bottom - this.top);
  }

  positionAt(x) {
    return clamp(this.first + Math.floor((x - this.left) / this.step), this.first, this.end - 1);
  }

  axes(describe) {
    const gridLine = (value, label) => {
      this.use("track");
      this.pen.fillRect(this.left, Math.round(this.y(value)), this.right - this.left, 1);
      this.use("quiet");
      this.text(label, this.left - 8, this.y(value), "right");
    };
    const [low, high] = this.decades;
    const stride = Math.ceil((high - low) / 8);
    for (let decade = Math.ceil(low / stride) * stride; decade <= high; decade += stride) {
      const value = Number(`1e${decade}`);
      gridLine(value, describe(value));
    }
    if (this.hasInfinity) gridLine(Infinity, "infinite");
    this.nodeNumbers();
  }

  nodeNumbers() {
    this.use("quiet");
    const least = Math.max(70 / this.step, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const spacing = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const start = Math.ceil((this.first + 1) / spacing) * spacing;
    for (let number = start; number <= this.end; number += spacing) {
      this.text(grouped(number), this.x(number - 1), this.bottom + 15, "center");
    }
    this.text("node", this.right + 22, this.bottom + 15, "left");
  }

  limit(value, label, colour) {
    const y = Math.round(this.y(value));
    this.use(colour);
    for (let x = this.left; x < this.right; x += 8) this.pen.fillRect(x, y, 4, 1);
    this.text(label, this.right + 12, y, "left");
  }

  // The worst are drawn last, so that they lie on top. Only they carry their number, on a pin
  // that leaves the value in sight.
  markCauses(nodes, heightOf) {
    const MOST_NUMBERED = 9;
    for (const node of nodes.filter(({ rank }) => rank).sort((a, b) => b.rank - a.rank)) {
      const [x, y] = [this.x(node.position), this.y(heightOf(node) ?? 0)];
      this.use("blame");
      this.dot(x, y, 3);
      if (node.rank > MOST_NUMBERED) continue;
      const head = y - 18;
      this.use("card");
      this.dot(x, head, 10);
      this.use("blame");
      this.dot(x, head, 9);
      this.pen.fillRect(x - 0.75, head, 1.5, y - head);
      this.use("card");
      this.text(String(node.rank), x, head + 0.5, "center", 600);
    }
  }

  shade(from, to, opacity) {
    this.use("text", opacity);
    this.pen.fillRect(Math.min(from, to), 0, Math.abs(to - from), this.bottom);
  }
}

function showTooltip(node, { clientX, clientY }) {
  const range = `${magnitude(node.smallest)} to ${magnitude(node.largest)}`;
  const lines = [
    element("strong", "name", node.tensor),
    element("div", "quiet", [node.op, node.format, node.name].filter(Boolean).join(" \u00b7 ")),
    element("div", "", `Error ${percent(node.error)}, range ${node.largest ? range : ABSENT}`),
  ];
  if (node.reason) lines.push(element("div", "", `Kept wide: ${node.reason}`));
  if (node.rank) {
    const cause = `${CAUSE_NAMES[node.cause]}, ${share(node.share)}: ${node.detail}`;
    lines.push(element("div", "", cause));
  }
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines);
  tooltip.hidden = false;
  tooltip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fitsRight = clientX + width + 32 < innerWidth;
  tooltip.style.left = `${Math.max(fitsRight ? clientX + 16 : clientX - width - 16, 0)}px`;
  tooltip.style.top = `${Math.max(Math.min(clientY + 16, innerHeight - height - 8), 0)}px`;
}

// `kind` says what to draw: see errorChart and rangeChart.
class Chart {
  constructor(canvas, kind, nodes, { onSelect, onZoom }) {
    Object.assign(this, { canvas, kind, nodes, dragStart: null });
    const isDrag = ({ offsetX }) => Math.abs(offsetX - (this.dragStart ?? offsetX)) > 5;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.dragStart = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      const node = this.nodeNear(event.offsetX);
      this.draw();
      const x = this.plot.x(node.position);
      if (isDrag(event)) this.plot.shade(this.dragStart, event.offsetX, 0.08);
      else this.plot.shade(x - 0.5, x + 0.5, 0.4);
      showTooltip(node, event);
    });
    canvas.addEventListener("pointerup", (event) => {
      if (isDrag(event)) {
        const ends = [this.dragStart, event.offsetX].map((x) => this.plot.positionAt(x));
        onZoom({ first: Math.min(...ends), end: Math.max(...ends) + 1 });
      } else if (this.dragStart !== null) {
        onSelect(this.nodeNear(event.offsetX));
      }
      this.dragStart = null;
    });
    canvas.addEventListener("pointerleave", () => {
      this.dragStart = null;
      byId("tooltip").hidden = true;
      this.draw();
    });
  }

  // Where several nodes share a few pixels, the one meant is a cause, or else the highest.
  nodeNear(x) {
    const near = this.nodes.slice(this.plot.positionAt(x - 2), this.plot.positionAt(x + 2) + 1);
    const rankOf = (node) => node.rank ?? Infinity;
    const height = (node) => this.kind.heightOf(node) ?? 0;
    near.sort((a, b) => compare(rankOf(a), rankOf(b)) || compare(height(b), height(a)));
    return near[0];
  }

  draw(span = this.span) {
    this.span = span;
    this.plot = new Plot(this.canvas, this.kind, span);
    const visible = this.nodes.slice(span.first, span.end);
    this.plot.axes(this.kind.describe);
    this.kind.draw(this.plot, visible);
    this.plot.markCauses(visible, this.kind.heightOf);
  }
}

// The charts zoom together, so that a node has the same place in each.
function showCharts(kindsById, nodes, onSelect) {
  const everything = { first: 0, end: nodes.length };
  const zoomOutButtons = document.querySelectorAll(".zoom-out");
  const onZoom = (span) => {
    for (const hint of document.querySelectorAll(".hint")) hint.hidden = span !== everything;
    for (const button of zoomOutButtons) button.hidden = span === everything;
    for (const chart of charts) chart.draw(span);
  };
  const charts = Object.entries(kindsById).map(
    ([id, kind]) => new Chart(byId(id), kind, nodes, { onSelect, onZoom }),
  );
  for (const button of zoomOutButtons) button.addEventListener("click", () => onZoom(everything));
  onZoom(everything);
  redrawOnChange(() => charts.forEach((chart) => chart.draw()));
  for (const chart of charts) chart.canvas.parentElement.hidden = nodes.length === 0;
}
