// Parallel coordinates. Plotly's need WebGL and eval, which many machines and this page do without.

const AXIS_HEIGHT = 250, AXIS_INSET = 12, MOST_LINES = 1200, MOST_LABELS = 8;

// Maps an axis's values to heights from 0 at the bottom to 1 at the top, and back.
function ruler(axis, rows) {
  const [to, from] = axis.scale === "log" ? [Math.log10, (x) => 10 ** x] : [(x) => x, (x) => x];
  const values = rows.map((n) => axis.values[n]).filter(isKnown);
  const [low, high] = axis.labels ? [-0.5, axis.labels.length - 0.5] : extent(values.map(to));
  return {
    values,
    height: (value) => (high > low ? (to(value) - low) / (high - low) : 0.5),
    value: (height) => from(low + height * (high - low)),
  };
}

function shortNumber(value) {
  const size = Math.abs(value), isPlain = size === 0 || (size >= 1e-3 && size < 1e6);
  return isPlain ? String(+value.toPrecision(size >= 1000 ? 6 : 4)) : (+value.toPrecision(3)).toExponential();
}

function ticksOf(axis, scale) {
  if (axis.labels) {
    const every = Math.ceil(axis.labels.length / MOST_LABELS);
    const short = (label) => ([...label].length > 18 ? `${[...label].slice(0, 17).join("")}…` : label);
    return axis.labels.map((label, n) => [n, short(label), label]).filter(([n]) => n % every === 0);
  }
  const distinct = [...new Set(scale.values)].sort((a, b) => a - b);
  const isWhole = distinct.every(Number.isInteger), isFew = distinct.length <= MOST_LABELS;
  const digits = distinct.at(-1) - distinct[0] < Math.abs(distinct[0]) / 2 ? 4 : 2;
  const between = [0.25, 0.5, 0.75].map(scale.value).map((x) => (isWhole ? Math.round(x) : +x.toPrecision(digits)));
  const ticks = [];
  for (const value of isFew ? distinct : [distinct[0], ...between, distinct.at(-1)]) {
    const hasRoom = !ticks.length || scale.height(value) - scale.height(ticks.at(-1)[0]) > 0.07;
    if (hasRoom && scale.height(value) <= 1) ticks.push([value, shortNumber(value), String(value)]);
  }
  return ticks;
}

function placeBrush(brush, one, other) {
  const [low, high] = extent([one, other].map((height) => Math.min(1, Math.max(0, height))));
  brush.hidden = false;
  Object.assign(brush.style, { bottom: `${100 * low}%`, height: `${100 * (high - low)}%` });
}

function axisElement(axis, scale) {
  const ticks = ticksOf(axis, scale).map(([value, text, title]) =>
    element("span", { className: "tick", title, style: `top: ${100 - 100 * scale.height(value)}%` }, text));
  const brush = element("div", { className: "brush", hidden: true }), range = selection.ranges.get(axis.id);
  if (range) placeBrush(brush, ...range.map(scale.height));
  const node = element("div", { className: "axis" }, brush, ...ticks);
  node.dataset.name = axis.name;
  const heightOf = (event) => 1 - (event.clientY - node.getBoundingClientRect().top) / AXIS_HEIGHT;
  node.onpointerdown = (down) => {
    const start = heightOf(down);
    node.setPointerCapture(down.pointerId);
    node.onpointermove = (move) => placeBrush(brush, start, heightOf(move));
    node.onpointercancel = showParallel;
    node.onpointerup = (up) => {
      const ranges = new Map(selection.ranges), end = heightOf(up);
      if (Math.abs(end - start) * AXIS_HEIGHT < 4) ranges.delete(axis.id);
      else ranges.set(axis.id, extent([start, end].map(scale.value)));
      selectRanges(ranges);
    };
  };
  return node;
}

function showParallel() {
  const scored = data.trials.flatMap((trial, n) => (isKnown(trial.score) ? [n] : []));
  const box = byId("parallel"), canvas = box.querySelector("canvas");
  if (!scored.length) return drawNothing("parallel", data.noValues);
  if (!data.parameters.length) return drawNothing("parallel", "No parameter varies.");
  const axes = [...parameterAxes(), scoreAxis()], scales = axes.map((axis) => ruler(axis, scored));
  const nodes = axes.map((axis, n) => axisElement(axis, scales[n]));
  const title = (axis) => element("div", { className: "title" }, axis.name + (axis.scale === "log" ? " (log)" : ""));
  box.hidden = false;
  box.style.gridTemplateColumns = `repeat(${axes.length - 1}, minmax(88px, 1fr)) 104px`;
  Object.assign(canvas.style, { width: 0, height: `${AXIS_HEIGHT + 2 * AXIS_INSET}px` });
  box.replaceChildren(canvas, ...axes.flatMap((axis, n) => [title(axis), nodes[n]]));
  const width = nodes.at(-1).offsetLeft + 2, ratio = devicePixelRatio, pen = canvas.getContext("2d");
  Object.assign(canvas, { width: width * ratio, height: (AXIS_HEIGHT + 2 * AXIS_INSET) * ratio });
  canvas.style.width = `${width}px`;
  pen.scale(ratio, ratio);
  const across = nodes.map((node) => node.offsetLeft);

  function stroke(rows, name, opacity, lineWidth) {
    Object.assign(pen, { strokeStyle: colour(name), globalAlpha: opacity, lineWidth });
    for (const row of rows) {
      pen.beginPath();
      axes.forEach(({ values }, n) => {
        if (isKnown(values[row])) pen.lineTo(across[n], AXIS_INSET + AXIS_HEIGHT * (1 - scales[n].height(values[row])));
      });
      pen.stroke();
    }
  }

  const shown = sampled(scored.filter((n) => isShown(data.trials[n])), MOST_LINES);
  const leaders = Math.min(20, Math.ceil(shown.length / 10)), opacity = Math.min(0.6, 4 / Math.sqrt(shown.length));
  stroke(sampled(scored.filter((n) => !isShown(data.trials[n])), MOST_LINES / 2), "faint", 0.35, 1);
  stroke(shown.slice(leaders), hasSelection() ? "blue" : "note", hasSelection() ? opacity : opacity / 1.5, 1);
  stroke(shown.slice(0, leaders), "amber", 0.9, 1.8);
  const sample = scored.length > MOST_LINES ? " Only the best and a sample of the others are drawn." : "";
  return fill("parallel-note",
    `Each line is a trial, with the best in orange. Drag along an axis to select, and click it to let go.${sample}`);
}
