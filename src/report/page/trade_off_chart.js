// Speed against error, for the plans that a conversion chose among. They come widest first.

const times = (speedup) => `${speedup.toFixed(2)}\u00d7`;
const isMeasured = (plan, index) => index === 0 || (plan.error_measured && plan.speed_measured);

// Round numbers from `low` to `high`, about `count` of them.
function ticksOf(low, high, count) {
  const least = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(least));
  const spacing = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const first = Math.ceil(low / spacing);
  return Array.from({ length: Math.floor(high / spacing) - first + 1 }, (_, i) => (first + i) * spacing);
}

class TradeOffPlot extends Drawing {
  constructor(canvas, plans, budget) {
    super(canvas);
    const farthest = Math.max(4 * budget, budget + 0.01);
    this.plans = plans.filter((plan) => plan.error <= farthest);
    const reach = Math.max(budget, ...this.plans.map((plan) => Math.min(plan.budget, farthest)));
    const speeds = this.plans.map((plan) => plan.speedup);
    this.widest = 1.05 * reach || farthest;
    this.slowest = 0.95 * Math.min(...speeds);
    this.fastest = 1.05 * Math.max(...speeds);
    this.axes();
    this.budgetLine(budget);
    this.curve();
  }

  x(error) {
    return this.left + Math.min(error / this.widest, 1) * (this.right - this.left);
  }

  y(speedup) {
    const height = (speedup - this.slowest) / (this.fastest - this.slowest);
    return this.bottom - height * (this.bottom - this.top);
  }

  axes() {
    for (const speedup of ticksOf(this.slowest, this.fastest, 6)) {
      this.use("track");
      this.pen.fillRect(this.left, Math.round(this.y(speedup)), this.right - this.left, 1);
      this.use("quiet");
      this.text(times(speedup), this.left - 8, this.y(speedup), "right");
    }
    for (const error of ticksOf(0, this.widest, Math.max((this.right - this.left) / 90, 2))) {
      this.text(percent(error), this.x(error), this.bottom + 15, "center");
    }
    this.text("error", this.right + 22, this.bottom + 15, "left");
  }

  budgetLine(budget) {
    const x = Math.round(this.x(budget));
    this.use("text");
    for (let y = this.top; y < this.bottom; y += 8) this.pen.fillRect(x, y, 1, 4);
    this.text(`budget ${percent(budget)}`, x, this.top - 12, "center");
  }

  curve() {
    const { pen } = this;
    pen.beginPath();
    for (const plan of this.plans) pen.lineTo(this.x(plan.error), this.y(plan.speedup));
    this.use("accent", 0.35);
    pen.stroke();
    this.plans.forEach((plan, index) => plan.chosen || this.point(plan, isMeasured(plan, index)));
    for (const plan of this.plans.filter(({ chosen }) => chosen)) {
      this.point(plan, true);
      this.text("chosen", this.x(plan.error), this.y(plan.speedup) - 14, "center", 600);
    }
  }

  point(plan, measured) {
    const [x, y] = [this.x(plan.error), this.y(plan.speedup)];
    this.use(plan.chosen ? "good" : "accent");
    this.dot(x, y, plan.chosen ? 6 : measured ? 4.5 : 3);
    if (measured) {
      this.pen.fillRect(x, y - 0.5, this.x(plan.budget) - x, 1);
    } else {
      this.use("card");
      this.dot(x, y, 2);
    }
  }
}

function anotherPercent(plans, budget) {
  const chosen = plans.find((plan) => plan.chosen);
  const more = budget + 0.01;
  const other = plans.findLast((plan) => plan.chosen || plan.budget <= more);
  const reached = `This runs at ${times(chosen.speedup)} the original's speed.`;
  const gain = other.speedup > chosen.speedup ? `about ${times(other.speedup)}` : "no more";
  return `${reached} A budget of ${percent(more)} would give ${gain}.`;
}

function tradeOffRow(plan, index) {
  const label = [index === 0 && "Original", plan.chosen && "Chosen"].filter(Boolean).join(", ");
  const errors = [plan.error, plan.budget].map((x) => (plan.error_measured ? percent(x) : ABSENT));
  const figures = [...errors, times(plan.speedup)].map((text) => element("td", "number", text));
  return element("tr", "", [element("td", plan.chosen ? "good" : "", label), ...figures]);
}

function showTradeOffs({ trade_offs: plans, budget }) {
  if (plans.length < 2) return;
  byId("trade-offs").hidden = false;
  byId("another-percent").textContent = anotherPercent(plans, budget);
  byId("trade-off-rows").append(...plans.filter(isMeasured).map(tradeOffRow));
  const canvas = element("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", "Each plan's speed against its error, as in the table");
  byId("trade-off-chart").append(canvas);
  const draw = () => new TradeOffPlot(canvas, plans, budget);
  draw();
  redrawOnChange(draw);
}
