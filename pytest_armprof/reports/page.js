"use strict";
const search = document.getElementById("search");
const list = document.getElementById("benchmarks");
const entries = [...document.querySelectorAll(".entry")];

search.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const entry of entries) {
    const about = `${entry.dataset.name} ${entry.dataset.words}`.toLowerCase();
    entry.hidden = !words.every((word) => about.includes(word));
  }
  const shown = entries.filter((entry) => !entry.hidden).length;
  document.getElementById("shown").value = search.value ? `${shown} of ${entries.length}` : "";
});

const orders = {
  rank: (a, b) => a.rank - b.rank,
  name: (a, b) => (a.name < b.name ? -1 : 1),
  ratio: (a, b) => b.ratio - a.ratio,
  time: (a, b) => b.time - a.time,
};
document.getElementById("sort")?.addEventListener("change", (event) => {
  const order = orders[event.target.value];
  list.append(...[...list.children].sort((a, b) => order(a.dataset, b.dataset)));
});

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && (event.target === search || event.target.matches("summary"))) {
    const rows = [...list.querySelectorAll(".entry:not([hidden]) > summary")];
    event.preventDefault();
    (rows[rows.indexOf(event.target) + step] ?? (step < 0 ? search : event.target)).focus();
  }
});
