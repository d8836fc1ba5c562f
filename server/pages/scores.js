// The latest scores of each set, as history.h has them: beside their baselines, by
// capacity class and by owner, and as a confusion matrix.
"use strict";

const SHOWN_CLASSES = 32; // of a matrix with more, the commonest mistakes are listed
const SHOWN_MISTAKES = 10;

const isNumber = (x) => typeof x === "number";

// The one class that the model answers, though there are several; or undefined.
function onlyAnswer(confusion = []) {
  const answered = [...confusion.keys()].filter((k) => confusion.some((row) => row[k]));
  return answered.length === 1 && confusion.filter((row) => row.some(Boolean)).length > 1 ? answered[0] : undefined;
}

function scoreTable(scores) {
  const own = Object.keys(scores).filter(
    (key) => isNumber(scores[key]) && !Object.hasOwn(SCORES, key) && !/^(baseline_.*|.*_examples|examples|round|owners)$/.test(key),
  );
  const columns = [...Object.entries(SCORES), ...own.map((key) => [key, [key, format.real]])];
  const row = (label, x) => [
    label,
    isNumber(x.examples) ? format.count(x.examples) : "",
    ...columns.map(([key, [, write]]) => (isNumber(x[key]) ? write(x[key]) : "")),
    isNumber(x.baseline_accuracy) ? format.percent(x.baseline_accuracy) : "",
  ];
  const rows = [row("All", scores)];
  if (isNumber(scores.baseline_accuracy)) {
    const baseline = {
      accuracy: scores.baseline_accuracy,
      balanced_accuracy: scores.baseline_balanced_accuracy,
      macro_f1: scores.baseline_macro_f1,
      auc: isNumber(scores.auc) ? 0.5 : null,
    };
    rows.push(row(element("i", {}, BASELINE), baseline));
  }
  const several = (list) => (Array.isArray(list) && list.length > 1 ? list : []);
  rows.push(...several(scores.by_keep).map((x) => row(`keep ${x.keep}`, x)));
  const owners = several(scores.by_owner).map((x) => row(x.owner ?? `a device at keep ${x.keep}`, x));
  const heads = ["Examples", ...columns.map(([, [title]]) => capital(title)), "Commonest class"];
  return [["", ...heads], rows, ["Owner", ...heads], owners];
}

function tableOf(heads, rows) {
  const table = element("table", { className: "scores" });
  fillTable(table, heads, rows);
  return table;
}

function matrixOf(confusion, nameOf) {
  if (confusion.length > SHOWN_CLASSES) {
    const cells = confusion.flatMap((row, a) => row.map((count, b) => [a, b, count]));
    const mistakes = cells.filter(([a, b, count]) => a !== b && count).sort((x, y) => y[2] - x[2]);
    const rows = mistakes.slice(0, SHOWN_MISTAKES).map(([a, b, count]) => [nameOf(a), nameOf(b), format.count(count)]);
    return tableOf(["Class", "Most often mistaken for", "Times"], rows);
  }
  const rowOf = (row, a) => {
    const all = row.reduce((x, y) => x + y, 0);
    const cell = (count, b) => {
      const made = element("td", {}, format.count(count));
      const [colour, share] = [a === b ? "--accent" : "--alert", all ? (45 * count) / all : 0];
      made.style.background = `color-mix(in srgb, var(${colour}) ${share}%, transparent)`;
      return made;
    };
    return element("tr", {}, element("th", { scope: "row" }, nameOf(a)), ...row.map(cell));
  };
  const heads = ["Class ↓ Answer →", ...confusion.map((_, k) => nameOf(k))];
  const head = element("tr", {}, ...heads.map((x) => element("th", { scope: "col" }, x)));
  const table = element("table", {}, element("thead", {}, head), element("tbody", {}, ...confusion.map(rowOf)));
  return element("div", { className: "matrix" }, table);
}

function cardOf(set, scores, classes, open, first) {
  const confusion = Array.isArray(scores.confusion) && scores.confusion.every(Array.isArray) ? scores.confusion : undefined;
  const nameOf = (k) => String(classes?.[k] ?? k);
  const [heads, rows, ownerHeads, owners] = scoreTable(scores);
  const parts = [element("h2", {}, `${capital(SETS[set]("scores"))} in round ${format.count(scores.round)}`)];
  const only = onlyAnswer(confusion);
  if (only !== undefined) parts.push(element("p", { className: "alert" }, `The model answers “${nameOf(only)}” for every example.`));
  parts.push(tableOf(heads, rows));
  const covered = scores.auc_examples ?? scores.counted_examples;
  if (covered) {
    const note = `Only ${format.count(covered)} of the examples are in every score; the rest came without counts or histograms.`;
    parts.push(element("p", { className: "faint" }, note));
  }
  const fold = (name, title, content, usually) => {
    const id = `${set}-${name}`;
    parts.push(element("details", { id, open: open.get(id) ?? (first && usually) }, element("summary", {}, title), content));
  };
  if (confusion) fold("confusion", "Confusion matrix", matrixOf(confusion, nameOf), confusion.length <= 4);
  if (owners.length) {
    const some = scores.owners > owners.length ? `: ${owners.length} of ${format.count(scores.owners)}` : "";
    fold("owners", `By owner, lowest accuracy first${some}`, tableOf(ownerHeads, owners), owners.length <= 6);
  }
  return element("section", { id: `${set}-scores`, className: "card stack" }, ...parts);
}

// What the reader has opened or closed stays so.
function drawScores(parent, all = {}) {
  const open = new Map([...parent.querySelectorAll("details")].map((x) => [x.id, x.open]));
  const sets = Object.keys(SETS).filter((set) => isNumber(all[set]?.examples));
  parent.replaceChildren(...sets.map((set, i) => cardOf(set, all[set], all.classes, open, i === 0)));
  parent.hidden = sets.length === 0;
}
