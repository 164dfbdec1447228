"use strict";
// Users' text reaches the page only through textContent, and Plotly only through plain().

const data = JSON.parse(document.getElementById("data").textContent);
const PAGE_ROWS = 12;
const NAMED_CURVES = 5;
const BLUE = "#1f6fb2", GREY = "#aab3bf", RED = "#c8382d", AMBER = "#e09a1b", GREEN = "#2e8b57";
const END_COLOURS = {
  succeeded: BLUE, running: GREEN, stopped: "#8f7cc0", interrupted: AMBER, failed: RED,
};

const byId = (id) => document.getElementById(id);
const say = (id, text) => { byId(id).textContent = text; };

function element(tag, text = "", ...children) {
  const made = document.createElement(tag);
  made.append(text, ...children);
  return made;
}

// Plotly reads some HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function draw(id, traces, layout) {
  const axis = (own) => ({ automargin: true, zeroline: false, gridcolor: "#eceff3", ...own });
  return Plotly.newPlot(id, traces, {
    height: 320,
    margin: { t: 30, r: 10, b: 10, l: 10 },
    font: { family: "system-ui, sans-serif", size: 12 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemsizing: "constant" },
    hovermode: "closest",
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  }, { responsive: true, displaylogo: false, modeBarButtons: [["resetScale2d", "toImage"]] });
}

function showSummary() {
  say("about", data.about);
  say("warning", data.warning);
  for (const [name, value, detail] of data.tiles) {
    const figure = element("dd", value, element("small", detail));
    byId("tiles").append(element("div", "", element("dt", name), figure));
  }
}

// A cell is its text, and the number to sort by if it has one.
function compareCells([textA, a], [textB, b], sign) {
  const rank = (text, number) => (number !== undefined ? 0 : text === "" ? 2 : 1);
  return rank(textA, a) - rank(textB, b) || sign * (a - b || textA.localeCompare(textB));
}

function showLeaderboard() {
  const { columns, rows } = data.leaderboard, table = byId("leaderboard");
  const isNumber = columns.map((_, n) => rows.some((row) => row[n].length > 1));
  const matches = (row, word) => row.some(([text], n) => (word.includes("=")
    ? `${columns[n]}=${text}`.toLowerCase() === word : false) || text.toLowerCase().includes(word));
  let page = 0, sorted = rows;

  function render() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const kept = sorted.filter((row) => words.every((word) => matches(row, word)));
    const first = page * PAGE_ROWS, shown = kept.slice(first, first + PAGE_ROWS);
    table.tBodies[0].replaceChildren(...shown.map((row) => element("tr", "", ...row.map(([text], n) =>
      Object.assign(element("td", text), { title: text, className: isNumber[n] ? "number" : "" })))));
    const total = kept.length.toLocaleString("en");
    say("count", kept.length ? `${first + 1} to ${first + shown.length} of ${total}` : "No match");
    byId("previous").disabled = !page;
    byId("next").disabled = first + PAGE_ROWS >= kept.length;
  }

  const headings = columns.map((name, n) => {
    const heading = element("th", "", element("button", name));
    heading.className = isNumber[n] ? "number" : "";
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((each) => { each.ariaSort = null; });
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      sorted = [...rows].sort((a, b) => compareCells(a[n], b[n], sign));
      page = 0;
      render();
    };
    return heading;
  });
  table.tHead.append(element("tr", "", ...headings));
  byId("filter").oninput = () => { page = 0; render(); };
  byId("previous").onclick = () => { page -= 1; render(); };
  byId("next").onclick = () => { page += 1; render(); };
  render();
}

function drawResults() {
  const { points, axis, note } = data.results;
  say("results-note", note);
  if (!points.length) return null;
  const traces = [...new Set(points.map((point) => point.state))].map((state) => {
    const own = points.filter((point) => point.state === state);
    return {
      name: state, mode: "markers", hoverinfo: "text",
      x: own.map((point) => point.cost), y: own.map((point) => point.value),
      text: own.map((point) => plain(point.label)),
      marker: { color: END_COLOURS[state] ?? GREY, size: points.length > 1000 ? 3 : 8, opacity: 0.75 },
    };
  });
  return draw("results", traces, {
    xaxis: { title: { text: axis }, rangemode: "tozero", exponentformat: "none" },
    yaxis: { title: { text: plain(data.metric) } },
  });
}

function drawCurves() {
  const { lines, note } = data.curves;
  say("curves-note", note);
  if (!lines.length) return null;
  const colours = [BLUE, AMBER, GREEN, RED, "#8f7cc0"];
  const traces = lines.map((line, n) => ({
    name: plain(line.trial), x: line.x, y: line.y, hovertext: plain(line.label), hoverinfo: "text+x+y",
    mode: line.x.length > 1 ? "lines" : "markers", showlegend: n < NAMED_CURVES, legendrank: n + 1,
    line: n < NAMED_CURVES ? { color: colours[n], width: 2 } : { color: "#ccd2da", width: 1 },
  }));
  return draw("curves", traces.reverse(), {
    xaxis: { title: { text: "Values reported" } }, yaxis: { title: { text: plain(data.metric) } },
  });
}

function drawTimeline() {
  const { instances, attempts, lanes, unit, note } = data.timeline;
  say("timeline-note", note);
  if (!instances.length) return null;
  const height = Math.min(700, 110 + Math.max(30 * instances.length, 11 * lanes));
  const middle = (each) => each.lane + (each.lanes - 1) / 2;
  const traces = [{
    type: "bar", orientation: "h", name: "machine", marker: { color: "#e3e7ed" },
    base: instances.map((each) => each.from), x: instances.map((each) => each.to - each.from),
    y: instances.map(middle), width: instances.map((each) => each.lanes + 0.3),
    hovertext: instances.map((each) => plain(each.label)), hoverinfo: "text",
  }];
  // One broken line for each kind of end, as thousands of separate shapes are slow to draw.
  const width = Math.max(1, Math.min(14, 0.7 * (height - 110) / lanes));
  for (const [end, color] of Object.entries(END_COLOURS)) {
    const own = attempts.filter((each) => each.end === end);
    const gap = (each) => 0.03 * (each.to - each.from);
    if (own.length) {
      traces.push({
        name: end, mode: "lines", line: { color, width, simplify: false }, hoverinfo: "text",
        x: own.flatMap((each) => [each.from, (each.from + each.to) / 2, each.to - gap(each), null]),
        y: own.flatMap((each) => [each.lane, each.lane, each.lane, null]),
        text: own.flatMap((each) => Array(4).fill(plain(each.label))),
      });
    }
  }
  const reclaimed = instances.filter((each) => each.reclaimed);
  traces.push({
    name: "reclaimed", mode: "markers", marker: { symbol: "x", color: "#1c2430", size: 9 },
    x: reclaimed.map((each) => each.to), y: reclaimed.map(middle), hoverinfo: "name",
  });
  const named = instances.filter((_, n) => n % Math.ceil(instances.length / 25) === 0);
  return draw("timeline", traces, {
    height,
    xaxis: { title: { text: `${unit} from the first launch` } },
    yaxis: {
      range: [lanes - 1, -1], showgrid: false,
      tickvals: named.map(middle), ticktext: named.map((each) => `${plain(each.name)} `),
    },
  });
}

function drawAmounts(id, amounts) {
  return draw(id, [{
    type: "bar", orientation: "h", marker: { color: BLUE }, hoverinfo: "skip", cliponaxis: false,
    y: amounts.map(([name]) => name), x: amounts.map(([, usd]) => usd),
    text: amounts.map(([, , text]) => plain(text)), textposition: "outside",
  }], {
    height: 190, margin: { t: 5, r: 110, b: 5, l: 10 },
    xaxis: { visible: false, fixedrange: true, rangemode: "tozero" },
    yaxis: { autorange: "reversed", showgrid: false, fixedrange: true, ticksuffix: " " },
  });
}

function drawCost() {
  if (!data.cost) return byId("cost-note").parentElement.remove();
  say("cost-note", data.cost.note);
  return Promise.all([drawAmounts("purposes", data.cost.purposes), drawAmounts("items", data.cost.items)]);
}

function drawBreakEven() {
  const { verdict, assumptions, lines, crossings, axis } = data.owning;
  say("verdict", verdict);
  byId("assumptions").append(...assumptions.map((each) => element("li", each)));
  if (!lines.length) return null;
  const colours = { spot: BLUE, "on-demand": GREY };
  const traces = lines.map((line) => ({
    name: plain(line.name), x: line.x, y: line.y, mode: "lines",
    line: { color: colours[line.name] ?? AMBER, width: line.is_range ? 0 : 2.5 },
    ...(line.is_range
      ? { fill: "toself", fillcolor: "#e09a1b30", hoverinfo: "skip" }
      : { hovertemplate: "$%{y:,.0f} at %{x:,.0f} hours" }),
  }));
  traces.push({
    name: "break-even", mode: "markers", marker: { color: "#1c2430", size: 9 },
    x: crossings.map(([hours]) => hours), y: crossings.map(([, usd]) => usd),
    hovertemplate: "$%{y:,.0f} at %{x:,.0f} hours",
  });
  return draw("break-even", traces, {
    xaxis: { title: { text: plain(axis) }, rangemode: "tozero" },
    yaxis: { title: { text: "USD a month" }, rangemode: "tozero" },
  });
}

showSummary();
showLeaderboard();
Promise.all([
  drawResults(), drawCurves(), drawTimeline(), drawBreakEven(), drawCost(),
]).then(() => { document.body.dataset.drawn = "yes"; });
