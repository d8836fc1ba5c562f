// The plots of both pages. A run's `curves` are lists of [round, value] by metric,
// as history.h has them.
"use strict";

const METRICS = {
  test_accuracy: ["Test accuracy", format.percent],
  validation_accuracy: ["Validation accuracy", format.percent],
  holdout_accuracy: ["Accuracy on held-out examples", format.percent],
  cut_test_accuracy: ["Test accuracy of the cut model", format.percent],
  cut_validation_accuracy: ["Validation accuracy of the cut model", format.percent],
  train_loss: ["Training loss", format.real],
  test_loss: ["Test loss", format.real],
  validation_loss: ["Validation loss", format.real],
  holdout_loss: ["Loss on held-out examples", format.real],
  left_out: ["Members left out", format.real],
  clipped: ["Updates clipped", format.real],
  epsilon: ["Privacy spent, ε", format.real],
  effective_rank: ["Effective rank", format.real],
  anme: ["Exploration, ANME", format.real],
  alignment: ["Alignment with FedAvg", format.real],
};

const AXES = {
  round: ["Round", format.count],
  bytes: ["Bytes moved", format.bytes],
  seconds: ["Time in rounds", format.time],
};

const styleOf = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();
const latest = (curve) => curve?.at(-1)?.[1];
const lastRound = (curves) => curves.bytes?.at(-1)[0] ?? 0;
const mean = (values) => values.reduce((a, b) => a + b) / values.length;

function colourOf(index) {
  const colours = styleOf("--colours").split(" ");
  return colours[index % colours.length];
}

// Of a sample; 0 for one value.
function deviation(values) {
  const centre = mean(values);
  const squares = values.reduce((sum, x) => sum + (x - centre) ** 2, 0);
  return Math.sqrt(squares / Math.max(values.length - 1, 1));
}

// The first accuracy that any of the runs has, else the first such loss, or undefined.
const headlineOf = (runs) =>
  Object.keys(METRICS).find(
    (key) =>
      /_(accuracy|loss)$/.test(key) &&
      key !== "train_loss" &&
      runs.some((curves) => curves[key]?.some((p) => p[1])),
  );

// A long run's totals are thinned, so one may lie between two points.
function placeOn(axis, curves, round) {
  if (axis === "round") return round;
  const totals = curves[axis];
  let [low, high] = [-1, totals.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (totals[middle][0] < round) low = middle;
    else high = middle;
  }
  const [[r0, before], [r1, after]] = [totals[low] ?? [0, 0], totals[high]];
  return before + ((after - before) * (round - r0)) / (r1 - r0);
}

// The mean over runs, at the rounds that every run has which came that far.
function averaged(runs, metric, axis) {
  const having = runs.filter((curves) => curves[metric] && curves.bytes);
  const byRound = new Map();
  for (const curves of having) {
    for (const [round, y] of curves[metric]) {
      if (!byRound.has(round)) byRound.set(round, []);
      byRound.get(round).push({ x: placeOn(axis, curves, round), y });
    }
  }
  const reached = (round) => having.filter((curves) => lastRound(curves) >= round).length;
  return [...byRound]
    .filter(([round, points]) => points.length >= reached(round))
    .sort(([a], [b]) => a - b)
    .map(([, points]) => {
      const ys = points.map((p) => p.y);
      return { x: mean(points.map((p) => p.x)), y: mean(ys), spread: deviation(ys) };
    });
}

// A line is {label, index, points}, and has a band if its points have a `spread`.
function datasetsOf({ label, index, points, ...more }) {
  const colour = colourOf(index);
  const line = {
    label,
    data: points,
    borderColor: colour,
    backgroundColor: colour,
    borderWidth: 2,
    borderDash: [[], [6, 3], [2, 3]][Math.floor(index / 8) % 3],
    pointRadius: points.length <= 20 ? 2.5 : 0,
    ...more,
  };
  if (!points.some((p) => p.spread)) return [line];
  const edge = (sign, fill) => ({
    data: points.map(({ x, y, spread }) => ({ x, y: y + sign * spread })),
    backgroundColor: `${colour}30`,
    borderWidth: 0,
    borderColor: colour,
    pointStyle: "line", // a lone point has no band
    pointBorderWidth: 1,
    pointRadius: points.length === 1 ? 6 : 0,
    pointHoverRadius: 0,
    fill,
  });
  return [line, edge(1, "+1"), edge(-1, false)];
}

function scaleOf([title, write], more) {
  return {
    type: "linear",
    title: { display: Boolean(title), text: title, color: styleOf("--faint") },
    grid: { color: styleOf("--rule"), drawBorder: false },
    ticks: {
      color: styleOf("--faint"),
      maxTicksLimit: 6,
      maxRotation: 0,
      precision: write === format.count ? 0 : undefined,
      callback: (value) => write(value),
    },
    ...more,
  };
}

// Draws the plot `id` in `parent`, making its card the first time.
function plot(parent, id, { title, x, write, lines, legend = false, yScale = {} }) {
  if (!byId(id)) {
    const frame = element("div", { className: "canvas" }, element("canvas", { id }));
    parent.append(element("section", { className: "card" }, element("h2"), frame));
    byId(id).setAttribute("role", "img");
  }
  const canvas = byId(id);
  canvas.closest("section").querySelector("h2").textContent = title;
  canvas.setAttribute("aria-label", title);
  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type: "line" });
  chart.data.datasets = lines.flatMap(datasetsOf);
  chart.options = {
    animation: false,
    maintainAspectRatio: false,
    parsing: false,
    interaction: { mode: "nearest", intersect: false },
    scales: { x: scaleOf(x, { min: 0, bounds: "data" }), y: scaleOf(["", write], yScale) },
    plugins: {
      legend: {
        display: legend,
        labels: { color: styleOf("--text"), boxWidth: 12, boxHeight: 2, filter: (item) => item.text },
      },
      tooltip: {
        filter: (item) => item.dataset.label,
        callbacks: {
          title: ([item]) => (item ? `${x[0]}: ${x[1](item.raw.x)}` : ""),
          label: ({ dataset, raw }) =>
            `${dataset.label}: ${write(raw.y)}${raw.spread ? ` ± ${write(raw.spread)}` : ""}`,
        },
      },
    },
  };
  chart.resize();
  chart.update();
}

// A group is {label, index, runs}. A metric that is 0 throughout gets no plot.
function plotMetrics(parent, groups, shown, axis) {
  const runs = groups.flatMap((group) => group.runs);
  for (const [metric, [title, write]] of Object.entries(METRICS)) {
    if (!runs.some((curves) => curves[metric]?.some((point) => point[1]))) continue;
    const lines = shown.map(({ label, index, runs }) => ({
      label,
      index,
      points: averaged(runs, metric, axis),
    }));
    const ys = new Set(lines.flatMap((line) => line.points.map((p) => p.y)));
    const yScale = ys.size === 1 ? { beginAtZero: true, suggestedMax: write === format.percent ? 1 : 0 } : {};
    plot(parent, metric, { title, x: AXES[axis], write, lines, yScale });
    byId(metric).closest("section").style.order = Object.keys(METRICS).indexOf(metric) - 99;
  }
}

// For one run: what it has moved, beside FedAvg with the same members.
function plotTraffic(parent, curves) {
  const line = (label, index, key) => ({ label, index, points: averaged([curves], key, "round") });
  plot(parent, "traffic", {
    title: "Bytes moved",
    x: AXES.round,
    write: format.bytes,
    lines: [line("This run", 0, "bytes"), line("Dense FedAvg", 7, "bytes_dense")],
    legend: true,
  });
}

function scoreFigures(curves) {
  return [headlineOf([curves]), "train_loss"]
    .filter((metric) => curves[metric])
    .map((metric) => {
      const [[title, write], [round, value]] = [METRICS[metric], curves[metric].at(-1)];
      return [title, write(value), `in round ${format.count(round)}`];
    });
}

function trafficFigure(curves) {
  const [own, dense] = [latest(curves.bytes) ?? 0, latest(curves.bytes_dense)];
  const note = dense ? `${format.percent(own / dense)} of FedAvg's ${format.bytes(dense)}` : "";
  return ["Bytes moved", format.bytes(own), note];
}

const onThemeChange = (redraw) =>
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
