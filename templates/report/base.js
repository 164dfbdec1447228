// What every view shares: the data, the selection, and the ways to show text and charts.
// Users' text reaches the page only as text nodes, and Plotly only through plain().

let data = JSON.parse(document.getElementById("data").textContent);

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isKnown = (value) => value !== null && value !== undefined;
const extent = (numbers) => numbers.reduce(
  ([low, high], each) => [Math.min(low, each), Math.max(high, each)], [Infinity, -Infinity]);

const STATE_COLOURS = {
  succeeded: "blue", running: "green", paused: "teal", stopped: "violet", interrupted: "amber", failed: "red",
};
const stateColour = (state) => colour(STATE_COLOURS[state] ?? "note");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const withCode = (text) => text.split(/`([^`]+)`/).map((part, n) => (n % 2 ? element("code", {}, part) : part));

// It leaves alone what has not changed, so that an update keeps the focus and any marked text.
function fill(id, ...children) {
  const node = byId(id), wanted = node.cloneNode();
  wanted.append(...children);
  if (!node.isEqualNode(wanted)) node.replaceChildren(...wanted.childNodes);
}

// The selection is either the trials within some ranges, which new trials can join, or picked ones.
const selection = { ranges: new Map(), keys: new Set(), listedFirst: new Set() };
const hasSelection = () => selection.ranges.size > 0 || selection.keys.size > 0;
const isSelected = (trial) => selection.keys.has(trial.key);
const isShown = (trial) => !hasSelection() || isSelected(trial);

function selectRanges(ranges) {
  selection.ranges = new Map(ranges);
  applyRanges();
  showSelectedFirst();
  render();
}

function selectTrials(keys) {
  selection.ranges = new Map();
  selection.keys = new Set(keys);
  showSelectedFirst();
  render();
}

function toggleTrials(keys) {
  const wasOn = keys.every((key) => selection.keys.has(key));
  keys.forEach((key) => (wasOn ? selection.keys.delete(key) : selection.keys.add(key)));
  selection.ranges = new Map();
  render();
}

function applyRanges() {
  const limited = allAxes().filter((axis) => selection.ranges.has(axis.id));
  const isWithin = (_, n) => limited.every(({ id, values }) => {
    const [low, high] = selection.ranges.get(id);
    return isKnown(values[n]) && low <= values[n] && values[n] <= high;
  });
  selection.keys = new Set(limited.length ? data.trials.filter(isWithin).map((trial) => trial.key) : []);
  selection.listedFirst = new Set(selection.keys);
}

// An axis has a value for each trial. Those of a category are places in its labels.
const parameterAxes = () => data.parameters.map((each) => ({ id: `parameter ${each.name}`, ...each }));
const allAxes = () => [...parameterAxes(), scoreAxis(), spentAxis()];

function scoreAxis() {
  const values = data.trials.map((trial) => trial.score);
  return { id: "score", name: data.score, scale: scaleFor(values), values };
}

function spentAxis() {
  const values = data.trials.map((trial) => trial.spent);
  return { id: "spent", name: `${data.unit} for the trial`, scale: "linear", values };
}

// A loss that has blown up would otherwise squash all the others against the edge.
function scaleFor(values) {
  const [low, high] = extent(values.filter(isKnown));
  return low > 0 && high > 50 * low && data.goal === "minimize" ? "log" : "linear";
}

// Of too many to draw, keeps the best and an even sample of the others. They come best first.
function sampled(items, most) {
  if (items.length <= most) return items;
  const best = most / 4, every = Math.ceil((items.length - best) / (most - best));
  return items.filter((_, n) => n < best || n % every === 0);
}

// Plotly reads some HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const wrapped = (text, width) => text.match(new RegExp(`.{1,${width}}(?=\\s|$)|.{1,${width}}`, "gsu"))
  ?.map((line) => plain(line.trim())).join("<br>") ?? "";

function hoverText(trial) {
  const varying = trial.params.filter(([name]) => data.parameters.some((each) => each.name === name));
  const lines = varying.slice(0, 8).map(([name, value]) => `${name}=${value}`.slice(0, 60));
  return [`${trial.label}: ${trial.state}`, ...lines].map(plain).join("<br>");
}

// A point's `customdata` is the keys of the trials that a click on it selects.
async function draw(target, traces, layout) {
  const node = typeof target === "string" ? byId(target) : target, isNew = !node.data;
  node.hidden = false;
  const axis = (own) => ({
    automargin: true, zeroline: false, ticklabelstandoff: 4, gridcolor: colour("rule"), exponentformat: "e", minexponent: 4,
    ...(own?.type === "log" ? { minorloglabels: "none" } : {}), ...own,
  });
  const revision = layout.uirevision ?? "the reader's zoom", was = node.layout;
  // The numbers of a zoom mean something else on another scale.
  const kept = (name) => (was?.uirevision === revision && was[name].autorange === false ? { type: was[name].type } : {});
  await Plotly.react(node, traces, {
    height: 320,
    margin: { t: 30, r: 20, b: 10, l: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: colour("text") },
    paper_bgcolor: colour("page"),
    plot_bgcolor: colour("page"),
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemsizing: "constant" },
    modebar: { bgcolor: colour("page"), color: colour("note"), activecolor: colour("blue") },
    hovermode: "closest",
    uirevision: revision,
    ...layout,
    xaxis: axis({ ...layout.xaxis, ...kept("xaxis") }),
    yaxis: axis({ ...layout.yaxis, ...kept("yaxis") }),
  }, {
    displaylogo: false,
    showTips: false,
    modeBarButtons: [[...(layout.dragmode ? ["select2d", "zoom2d"] : []), "resetScale2d", "toImage"]],
  });
  if (node.offsetWidth !== node.querySelector(".main-svg").width.baseVal.value) await Plotly.Plots.resize(node);
  if (isNew) {
    node.on("plotly_click", ({ points: [{ customdata: keys }], event }) => {
      if (keys) (event?.shiftKey ? toggleTrials : selectTrials)(keys);
    });
  }
}

function drawNothing(id, note) {
  fill(`${id}-note`, note);
  byId(id).hidden = true;
}
