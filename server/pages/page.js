// Elements and numbers, for both pages. Whatever comes from a run becomes a text
// node: nothing here parses markup.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A cell is text or an element. A column with nothing in it is left out.
function fillTable(table, heads, rows) {
  const used = (_, column) => rows.some((row) => row[column] !== "");
  const labels = heads.filter(used);
  const cell = (content, column) => {
    const made = element("td", {}, content);
    made.dataset.label = labels[column];
    return made;
  };
  table.replaceChildren(
    element("thead", {}, element("tr", {}, ...labels.map((x) => element("th", {}, x)))),
    element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.filter(used).map(cell)))),
  );
}

// A figure is a title, a value, and perhaps a note.
function fillFigures(list, figures) {
  const card = ([title, value, note = ""]) =>
    element(
      "div",
      { className: "card" },
      element("dt", {}, title),
      element("dd", { className: "value" }, value),
      element("dd", { className: "faint" }, note),
    );
  list.replaceChildren(...figures.map(card));
}

const format = {
  count: (x) => Math.round(x).toLocaleString("en"),
  real: (x) => String(Number(x.toPrecision(3))),
  share: (x) => x.toFixed(3),
  percent: (x) => `${Number((100 * x).toFixed(1))}%`,

  // A number stays on one line with its unit.
  bytes(x) {
    const power = Math.min(Math.floor(Math.log10(Math.max(x, 1)) / 3), 5);
    return `${format.real(x / 1000 ** power)}\u00a0${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
  },

  time(seconds) {
    if (seconds < 10) return `${Number(seconds.toPrecision(2))}\u00a0s`;
    const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
    const [size, unit] = units.find(([size]) => seconds >= 2 * size);
    return `${Number((seconds / size).toFixed(size > 1 ? 1 : 0))}\u00a0${unit}`;
  },
};
