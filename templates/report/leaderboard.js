// The table of trials, or of combinations. A cell is its text, and the number to sort by if it has one.

const PAGE_ROWS = 12;
const table = { page: 0, sortedBy: null, sign: 1 };

function showSelectedFirst() {
  selection.listedFirst = new Set(selection.keys);
  table.page = 0;
}

function compareCells([textA, a], [textB, b], sign) {
  const rank = (text, number) => (number !== undefined ? 0 : text === "" ? 2 : 1);
  return rank(textA, a) - rank(textB, b) || sign * (a - b || textA.localeCompare(textB));
}

function matchingRows() {
  const { columns, rows } = data.leaderboard;
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (cells, word) => cells.some(([text], n) =>
    `${columns[n]}=${text}`.toLowerCase() === word || text.toLowerCase().includes(word));
  const all = rows.map((cells) => ({ cells, trials: [] }));
  data.trials.forEach((trial) => all[trial.place].trials.push(trial));
  const kept = all.filter(({ cells }) => words.every((word) => matches(cells, word)));
  const by = table.sortedBy;
  if (by !== null && by < columns.length) kept.sort((a, b) => compareCells(a.cells[by], b.cells[by], table.sign));
  const isFirst = (row) => row.trials.some((trial) => selection.listedFirst.has(trial.key));
  return [...kept.filter(isFirst), ...kept.filter((row) => !isFirst(row))];
}

function heading(name, n, isNumber) {
  const onclick = () => {
    Object.assign(table, { page: 0, sortedBy: n, sign: table.sortedBy === n ? -table.sign : 1 });
    showLeaderboard();
  };
  const ariaSort = table.sortedBy !== n ? null : table.sign > 0 ? "ascending" : "descending";
  return element("th", { className: isNumber ? "number" : "", ariaSort }, element("button", { onclick }, name));
}

function tableRow({ cells, trials }, isNumber) {
  const keys = trials.map((trial) => trial.key), checked = trials.some(isSelected);
  const box = element("input", {
    type: "checkbox", checked, ariaLabel: `Select ${trials[0].label}`, onchange: () => toggleTrials(keys),
  });
  const openers = [...keys].sort().map((key) =>
    element("button", { onclick: () => openTrial(key) }, key.split("/").pop()));
  const texts = cells.map(([text], n) => element(
    "td", { title: text, className: isNumber[n] ? "number" : "" },
    ...(n === data.leaderboard.trialColumn ? openers : [text])));
  return element("tr", { className: checked ? "selected" : "" }, element("td", {}, box), ...texts);
}

function showLeaderboard() {
  const { columns, rows } = data.leaderboard, kept = matchingRows();
  const isNumber = columns.map((_, n) => rows.some((row) => row[n].length > 1));
  table.page = Math.min(table.page, Math.max(0, Math.ceil(kept.length / PAGE_ROWS) - 1));
  const first = table.page * PAGE_ROWS, shown = kept.slice(first, first + PAGE_ROWS);
  const headings = columns.map((name, n) => heading(name, n, isNumber[n]));
  fill("leaderboard",
    element("thead", {}, element("tr", {}, element("th", { ariaLabel: "Selected" }), ...headings)),
    element("tbody", {}, ...shown.map((row) => tableRow(row, isNumber))));
  const total = kept.length.toLocaleString("en");
  fill("count", kept.length ? `${first + 1} to ${first + shown.length} of ${total}` : "No match");
  byId("previous").disabled = !table.page;
  byId("next").disabled = first + PAGE_ROWS >= kept.length;
  byId("select-matches").hidden = kept.length === rows.length || !kept.length;
}

function turnTo(page) {
  table.page = page;
  showLeaderboard();
}

byId("filter").oninput = () => turnTo(0);
byId("previous").onclick = () => turnTo(table.page - 1);
byId("next").onclick = () => turnTo(table.page + 1);
byId("select-matches").onclick = () =>
  selectTrials(matchingRows().flatMap((row) => row.trials.map((trial) => trial.key)));
