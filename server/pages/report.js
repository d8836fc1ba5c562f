// A report: one run, or several side by side.
"use strict";

const SHOWN_AT_FIRST = 8;

// These do not part one experiment from another.
const INCIDENTAL = ["format", "seed", "threads", "listen", "public-url"];

// A scaling that was measured moves a little with the examples that a seed holds out.
const isIncidental = ([key, value]) =>
  INCIDENTAL.includes(key) || (key === "scaling" && value.includes(":"));

// Runs are one group if only their seeds differ.
function groupBySeed(runs) {
  const alike = new Map();
  for (const run of runs) {
    const options = Object.entries(run.options).filter((entry) => !isIncidental(entry));
    const key = JSON.stringify(options.sort());
    if (!alike.has(key)) alike.set(key, []);
    const lacksSeed = (group) => group.members.every((x) => x.options.seed !== run.options.seed);
    const group = alike.get(key).find(lacksSeed);
    if (group) group.members.push(run);
    else alike.get(key).push({ options: new Map(options), members: [run] });
  }
  return [...alike.values()].flat().map(({ options, members }, index) => {
    const names = members.map((run) => run.name.replace(/(^|\/)seed=\d+$/, "") || "all seeds");
    const label = [...new Set(names)].join(", ");
    const curves = members.map((run) => run.curves);
    return { label, index, options, runs: curves, shown: index < SHOWN_AT_FIRST };
  });
}

const runs = JSON.parse(byId("runs").textContent);
const groups = groupBySeed(runs);
const optionNames = [...new Set(runs.flatMap((run) => Object.keys(run.options)))];
const differing = optionNames.filter((key) =>
  groups.some((group) => group.options.get(key) !== groups[0].options.get(key)),
);
let axis = "round";

function summarise(values, write) {
  const known = values.filter((x) => x !== undefined);
  if (known.length === 0) return "";
  const spread = deviation(known);
  return write(mean(known)) + (spread ? ` ± ${write(spread)}` : "");
}

function switchOf(group) {
  const box = element("input", { type: "checkbox", checked: group.shown });
  box.style.accentColor = colourOf(group.index);
  box.onchange = () => {
    group.shown = box.checked;
    drawPlots();
  };
  return element("label", {}, box, " ", group.label);
}

function drawGroups() {
  const headline = headlineOf(runs.map((run) => run.curves)) ?? "train_loss";
  const further = companionsOf(headline).map((key) => [key, capital(SCORES[partsOf(key)[1]][0]), METRICS[key][1]]);
  const columns = [
    [headline, ...METRICS[headline]],
    [`${partsOf(headline)[0]}_baseline_accuracy`, BASELINE, format.percent],
    ...further,
    ...["bytes", "seconds"].map((key) => [key, ...AXES[key]]),
  ];
  const row = (group) => [
    switchOf(group),
    format.count(group.runs.length),
    summarise(group.runs.map(lastRound), format.count),
    ...columns.map(([key, , write]) => summarise(group.runs.map((x) => latest(x[key])), write)),
    differing.map((key) => `${key} ${group.options.get(key) ?? "unset"}`).join(", "),
  ];
  const heads = ["Runs", "Seeds", "Rounds", ...columns.map(([, title]) => title), "Options"];
  fillTable(byId("groups"), heads, groups.map(row));
  byId("spread").hidden = groups.length === runs.length;
  byId("comparison").hidden = false;
}

function drawFigures({ curves, options, scores }) {
  const rounds = ["Rounds", format.count(lastRound(curves)), options.rounds ? `of ${options.rounds}` : ""];
  const time = [AXES.seconds[0], format.time(latest(curves.seconds) ?? 0)];
  fillFigures(byId("figures"), [rounds, ...scoreFigures(curves), trafficFigure(curves), time]);
  byId("figures").hidden = false;
  drawScores(byId("scores"), scores);
}

function drawPlots() {
  for (const button of byId("axes").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === axis);
  }
  plotMetrics(byId("plots"), groups, groups.filter((group) => group.shown), axis);
  if (runs.length === 1 && runs[0].curves.bytes) plotTraffic(byId("plots"), runs[0].curves);
}

function draw() {
  if (runs.length === 1) drawFigures(runs[0]);
  else drawGroups();
  drawPlots();
}

for (const [value, text] of [["round", "Round"], ["bytes", "Bytes"], ["seconds", "Time"]]) {
  const onclick = () => {
    axis = value;
    drawPlots();
  };
  byId("axes").append(element("button", { value, onclick }, text));
}

const common = optionNames.filter((key) => runs.every((x) => x.options[key] === runs[0].options[key]));
fillTable(byId("options"), ["Option", "Value"], common.map((key) => [key, runs[0].options[key]]));
if (runs.length > 1) byId("options-title").textContent = "Options in common";
byId("title").textContent = runs.length === 1 ? runs[0].name : `${format.count(runs.length)} runs`;
document.title = `${byId("title").textContent} · Refract`;
onThemeChange(draw);
draw();
