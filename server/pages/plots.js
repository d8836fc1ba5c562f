// The plots of both pages. A run's `curves` are lists of [round, value] by metric,
// as history.h has them.
"use strict";

const BASELINE = "Always the commonest class";

const capital = (text) => text[0].toUpperCase() + text.slice(1);

// Each set of examples, and how it words the name of a score.
const SETS = {
  test: (name) => `test ${name}`,
  validation: (name) => `validation ${name}`,
  holdout: (name) => `${name} on held-out examples`,
  cut_test: (name) => `test ${name} of the cut model`,
  cut_validation: (name) => `validation ${name} of the cut model`,
};

const SCORES = {
  accuracy: ["accuracy", format.percent],
  balanced_accuracy: ["balanced accuracy", format.percent],
  macro_f1: ["macro F1", format.share],
  auc: ["AUC", format.share],
  loss: ["loss", format.real],
};

const scoreMetrics = (...keys) =>
  Object.fromEntries(
    keys.flatMap((key) =>
      Object.entries(SETS).map(([set, word]) => [`${set}_${key}`, [capital(word(SCORES[key][0])), SCORES[key][1]]]),
    ),
  );

// A metric's set and the name of its score; or nothing, if it is no score.
function partsOf(metric) {
  const set = Object.keys(SETS).find((x) => metric.startsWith(`${x}_`));
  return set ? [set, metric.slice(set.length + 1)] : [];
}

// The curve of always answering the commonest class, if the run has one.
function baselineOf(curves, metric) {
  const [set, score] = partsOf(metric);
  return score === "auc" ? curves[metric]?.map(([round]) => [round, 0.5]) : curves[`${set}_baseline_${score}`];
}

const METRICS = {
  ...scoreMetrics("accuracy", "balanced_accuracy", "macro_f1", "auc"),
  train_loss: ["Training loss", format.real],
  ...scoreMetrics("loss"),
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
      ["accuracy", "loss"].includes(partsOf(key)[1]) &&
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

// Draws the plot `id` in `parent`, making its card the first time. The `legend` is of
// every line, or of those with the labels that it lists.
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
        display: Boolean(legend),
        labels: { color: styleOf("--text"), boxWidth: 12, boxHeight: 2, filter: ({ text }) => text && (legend === true || legend.includes?.(text)) },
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

// Those of METRICS, and then the scores of the user's own.
function metricsOf(runs) {
  const own = [...new Set(runs.flatMap(Object.keys))]
    .map((metric) => [metric, ...partsOf(metric)])
    .filter(([metric, set, score]) => set && !METRICS[metric] && !score.startsWith("baseline_"));
  return [...Object.entries(METRICS), ...own.map(([metric, set, score]) => [metric, [capital(SETS[set](score)), format.real]])];
}

// The headline's further scores: its balanced accuracy, macro F1 and AUC.
function companionsOf(headline = "") {
  const [set, score] = partsOf(headline);
  return score === "accuracy" ? ["balanced_accuracy", "macro_f1", "auc"].map((key) => `${set}_${key}`) : [];
}

// A group is {label, index, runs}. A metric that is 0 throughout gets no plot.
function plotMetrics(parent, groups, shown, axis) {
  const runs = groups.flatMap((group) => group.runs);
  for (const [place, [metric, [title, write]]] of metricsOf(runs).entries()) {
    if (!runs.some((curves) => curves[metric]?.some((point) => point[1]))) continue;
    const lines = shown.map(({ label, index, runs }) => ({
      label,
      index,
      points: averaged(runs, metric, axis),
    }));
    const ys = new Set(lines.flatMap((line) => line.points.map((p) => p.y)));
    const yScale = ys.size === 1 ? { beginAtZero: true, suggestedMax: write === format.real ? 0 : 1 } : {};
    const baselines = shown.flatMap((group) => group.runs).map((x) => ({ ...x, baseline: baselineOf(x, metric) }));
    const points = averaged(baselines, "baseline", axis).map(({ x, y }) => ({ x, y }));
    const dashed = { borderDash: [4, 4], order: -1, pointStyle: "line", pointRadius: points.length === 1 ? 8 : 0 };
    if (points.length) lines.push({ label: BASELINE, index: 7, points, ...dashed });
    plot(parent, metric, { title, x: AXES[axis], write, lines, yScale, legend: points.length > 0 && [BASELINE] });
    byId(metric).closest("section").style.order = place - 999;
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
  const headline = headlineOf([curves]);
  return [headline, ...companionsOf(headline).filter((x) => !x.endsWith("f1")), "train_loss"]
    .filter((metric) => curves[metric])
    .map((metric) => {
      const [[title, write], [round, value]] = [METRICS[metric], curves[metric].at(-1)];
      const baseline = latest(baselineOf(curves, metric));
      const beside = baseline === undefined ? "" : `; the commonest class gets ${write(baseline)}`;
      return [title, write(value), `in round ${format.count(round)}${beside}`];
    });
}

function trafficFigure(curves) {
  const [own, dense] = [latest(curves.bytes) ?? 0, latest(curves.bytes_dense)];
  const note = dense ? `${format.percent(own / dense)} of FedAvg's ${format.bytes(dense)}` : "";
  return ["Bytes moved", format.bytes(own), note];
}

const onThemeChange = (redraw) =>
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
