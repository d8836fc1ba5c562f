// The live page. It asks for no more than it shows, so its cost hardly depends on
// the number of devices or rounds.
"use strict";

const POLL_MS = 1000;
const CURVES_MS = 10000; // devices' scores come in between rounds
const PATIENCE_MS = 10000;
const TOKEN = "refract.operator";

const ALARMING = ["straggling", "absent", "aside"];
const DOING = {
  decomposing: "decomposing the model and drawing shards",
  folding: "folding the updates into the model",
  committing: "scoring and saving the model",
  finished: "the run has finished",
};

const filter = { state: "", name: "", from: 0 };
const known = { status: null, curves: {}, scores: {}, curvesAt: 0, spectrum: null, devices: null };
let timer;
let turn = 0; // only the latest refresh may draw

class Refused extends Error {}

// A direction mark in a name would reorder the text around it.
const defuse = (_, value) => (typeof value === "string" ? value.replace(/\p{Bidi_Control}/gu, "?") : value);

async function ask(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const response = await fetch(`v1/${route}?${new URLSearchParams(given)}`, {
    headers: { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) throw new Refused();
  if (!response.ok) throw new Error(await response.text());
  return JSON.parse(await response.text(), defuse);
}

// ---- The run ----------------------------------------------------------------

function describeWait({ status, devices }) {
  const { straggling, absent } = devices.counts;
  const parts = [];
  const names = devices.devices.filter((x) => x.state === "straggling").map((x) => x.name);
  const named = straggling <= 3 && names.length === straggling;
  if (straggling) parts.push(`Straggling: ${named ? names.join(", ") : format.count(straggling)}.`);
  if (absent) parts.push(`Absent, having left or missed a deadline: ${format.count(absent)}.`);
  if (status.deadline_seconds !== null) {
    parts.push(`The round closes in ${format.time(Math.ceil(status.deadline_seconds))} at the latest.`);
  }
  return parts.join(" ");
}

function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

function drawRun() {
  const { status, curves } = known;
  const activity = DOING[status.state] ?? status.activity;
  say("activity", activity[0].toUpperCase() + activity.slice(1));
  say("waiting", describeWait(known));
  Object.assign(byId("progress"), { max: status.rounds, value: status.rounds_done });
  const round = `${format.count(Math.min(status.rounds_done + 1, status.rounds))} of ${format.count(status.rounds)}`;
  document.title = `Round ${round} · Refract`;

  const left = status.seconds_left;
  const figures = [
    ["Round", round, left ? `about ${format.time(Math.ceil(left))} left` : left === 0 ? "" : "time left not known"],
    ...scoreFigures(curves),
    ["Devices", format.count(status.clients), `${format.count(status.present)} present`],
    trafficFigure(curves),
  ];
  if (status.privacy) {
    const { epsilon, budget } = status.privacy;
    figures.push([METRICS.epsilon[0], format.real(epsilon), `of ${format.real(budget)}`]);
  }
  if (status.faults.confirmed) {
    figures.push(["Hardware faults", format.count(status.faults.confirmed), "computed again"]);
  }
  fillFigures(byId("figures"), figures);
}

function drawCurves() {
  const groups = [{ label: "This run", index: 0, runs: [known.curves] }];
  drawScores(byId("scores"), known.scores);
  plotMetrics(byId("plots"), groups, groups, "round");
  if (known.curves.bytes) plotTraffic(byId("plots"), known.curves);
}

// ---- Devices ----------------------------------------------------------------

function narrow(change) {
  Object.assign(filter, { from: 0 }, change);
  refresh();
}

// The buttons stay, so that one keeps its focus.
function drawFilters(counts) {
  for (const state of ["", ...Object.keys(counts)]) {
    const id = `state-${state}`;
    if (!byId(id)) byId("states").append(element("button", { id, onclick: () => narrow({ state }) }));
    byId(id).textContent = state ? `${state} ${format.count(counts[state])}` : "all";
    byId(id).hidden = counts[state] === 0 && filter.state !== state;
    byId(id).setAttribute("aria-pressed", filter.state === state);
  }
}

function describeScore(score) {
  if (!score) return "";
  if (score.accuracy !== null && isNumber(score.balanced_accuracy)) {
    const auc = isNumber(score.auc) ? `, AUC ${format.share(score.auc)}` : "";
    return `${format.percent(score.accuracy)}, balanced ${format.percent(score.balanced_accuracy)}${auc}`;
  }
  if (score.accuracy !== null) return format.percent(score.accuracy);
  return score.loss === null ? "" : `loss ${format.real(score.loss)}`;
}

function rowOf({ name, keep, state, seen_seconds_ago: seen, score, refusal }) {
  return [
    name,
    `keep ${keep}`,
    element("span", { className: ALARMING.includes(state) ? "alert" : "" }, state),
    seen === null ? "before the server started" : `${format.time(Math.round(seen))} ago`,
    describeScore(score),
    refusal ? `${refusal.reason} in round ${refusal.round}: ${refusal.detail}` : "",
  ];
}

function drawDevices() {
  const { counts, matched, page_size: size, devices } = known.devices;
  drawFilters(counts);
  const reasons = Object.entries(known.status.refusals).filter(([, count]) => count);
  const totals = reasons.map(([reason, count]) => `${format.count(count)} ${reason}`).join(", ");
  say("refusals", totals && `Refusals so far: ${totals}.`);

  const heads = ["Name", "Capacity", "State", "Last contact", "Own score", "Latest refusal"];
  if (!getSelection().containsNode(byId("devices"), true) || getSelection().isCollapsed) {
    fillTable(byId("devices"), heads, devices.map(rowOf));
  }
  const [first, last] = [filter.from + 1, filter.from + devices.length].map(format.count);
  say("range", devices.length ? `${first} to ${last} of ${format.count(matched)}` : "No devices");
  const turnPage = (id, from, disabled) =>
    Object.assign(byId(id), { disabled, hidden: matched <= size && !filter.from, onclick: () => narrow({ from }) });
  turnPage("previous", Math.max(filter.from - size, 0), filter.from === 0);
  turnPage("next", filter.from + size, filter.from + size >= matched);
}

// ---- Spectra ----------------------------------------------------------------

function drawSpectrum() {
  const { round, strategy, layers, layer } = known.spectrum;
  byId("layer").hidden = byId("spectrum").hidden = !layer;
  say("drawn", layer ? `of round ${round}, under ${strategy}` : "show once a round has drawn shards");
  if (!layer) return;
  if (byId("layer").length !== layers.length) {
    byId("layer").replaceChildren(...layers.map((name, value) => element("option", { value }, name)));
  }
  const x = ["Term", format.count];
  const pointsOf = (values) => values.map((y, i) => ({ x: i + 1, y }));
  plot(byId("spectrum"), "singular-values", {
    title: `Singular values, ${layer.rows} × ${layer.cols}`,
    x,
    write: format.real,
    lines: [{ label: "Value", index: 0, points: pointsOf(layer.singular_values) }],
    yScale: { min: 0 },
  });
  plot(byId("spectrum"), "probabilities", {
    title: "Chance that a device holds the term",
    x,
    write: format.percent,
    lines: layer.classes.map(({ keep, terms, probabilities }, index) => ({
      label: `keep ${keep}: ${terms} terms`,
      index: index + 1,
      points: pointsOf(probabilities ?? []),
      clip: 4,
    })),
    legend: true,
    yScale: { min: 0, max: 1 },
  });
}

// ---- Asking -----------------------------------------------------------------

function showGate(why) {
  sessionStorage.removeItem(TOKEN);
  if (known.status) location.reload(); // so that nothing of the run stays in the page
  byId("gate").hidden = false;
  say("refusal", why);
  byId("token").focus();
}

async function gather() {
  const [status, devices] = await Promise.all([ask("status"), ask("devices", filter)]);
  const news = { status, devices };
  const layer = Number(byId("layer").value);
  const moved = ["round", "rounds_done", "state"].some((key) => status[key] !== known.status?.[key]);
  if (status.rounds_done !== known.status?.rounds_done || Date.now() - known.curvesAt > CURVES_MS) {
    const [curves, scores] = await Promise.all([ask("history"), ask("scores")]);
    Object.assign(news, { curves, scores, curvesAt: Date.now() });
  }
  if (moved || layer !== known.layer) {
    Object.assign(news, { spectrum: await ask("spectrum", { layer }), layer });
  }
  return news;
}

function show(news) {
  Object.assign(known, news);
  byId("gate").hidden = true;
  byId("run").hidden = false;
  say("trouble", "");
  drawRun();
  drawDevices();
  if (news.curves) drawCurves();
  if (news.spectrum) drawSpectrum();
}

function showTrouble(error) {
  if (error instanceof Refused) return showGate("That is not the operator's token of this run.");
  if (!known.status) return showGate("The server does not answer.");
  const ended = known.status.rounds_done + 1 >= known.status.rounds;
  const hint = ended ? "The run has probably ended; its folder has report.html." : "Trying again.";
  say("trouble", `The server does not answer, so this is out of date. ${hint}`);
}

async function refresh() {
  clearTimeout(timer);
  if (!sessionStorage.getItem(TOKEN) || document.hidden) return;
  const own = ++turn;
  const news = await gather().catch((error) => error);
  if (own !== turn) return;
  timer = setTimeout(refresh, POLL_MS);
  if (news instanceof Error) showTrouble(news);
  else show(news);
}

byId("gate").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!/^[!-~]+$/.test(token)) return showTrouble(new Refused());
  sessionStorage.setItem(TOKEN, token);
  refresh();
};
byId("leave").onclick = () => showGate("");
byId("search").oninput = () => narrow({ name: byId("search").value });
byId("layer").onchange = refresh;
document.onvisibilitychange = refresh;
onThemeChange(() => known.status && show(known));

if (sessionStorage.getItem(TOKEN)) refresh();
else showGate("");
