// The result against each parameter and against the money, and what mattered.

const MOST_SLICES = 12, MOST_POINTS = 400;

function showImportance() {
  const { shares, note } = data.importance;
  fill("importance-note", note);
  fill("importance", ...shares.flatMap(([name, share]) => [
    element("dt", {}, name),
    element("dd", { className: "bar", style: `width: ${100 * share / shares[0][1]}%` }),
    element("dd", {}, `${Math.round(100 * share)}%`),
  ]));
}

function stateKeys() {
  const states = new Set(data.trials.filter((trial) => isKnown(trial.score)).map((trial) => trial.state));
  return [...states].map((state) =>
    element("span", { className: "key" }, element("span", { style: `color: ${stateColour(state)}` }, "● "), state));
}

function pointsNote() {
  const count = data.trials.filter((trial) => isKnown(trial.score)).length;
  const sample = count > MOST_POINTS ? " Only the best and a sample of the others are drawn." : "";
  return `${data.goal === "maximize" ? "Higher" : "Lower"} is better. Drag or click to select.${sample}`;
}

async function drawScatter(node, axis, layout) {
  const score = scoreAxis(), isNew = !node.data;
  const rows = data.trials.flatMap((trial, n) => (isKnown(trial.score) && isKnown(axis.values[n]) ? [n] : []));
  // Points of one category are spread out a little, each always to the same place.
  const spread = (n) => (axis.labels ? (parseInt(data.trials[n].key.split("/")[1], 10) * 0.618 % 1 - 0.5) * 0.4 : 0);
  const trace = (own, colourOf) => ({
    mode: "markers", hoverinfo: "text+y", selectedpoints: null,
    x: own.map((n) => axis.values[n] + spread(n)), y: own.map((n) => score.values[n]),
    text: own.map((n) => hoverText(data.trials[n])), customdata: own.map((n) => [data.trials[n].key]),
    marker: { color: colourOf, size: rows.length > 150 ? 5 : 8, opacity: 0.75 },
  });
  const shown = sampled(rows.filter((n) => isShown(data.trials[n])), MOST_POINTS).reverse();
  const others = sampled(rows.filter((n) => !isShown(data.trials[n])), MOST_POINTS);
  const states = [...new Set(shown.map((n) => data.trials[n].state))];
  await draw(node, [
    trace(others, colour("faint")),
    ...states.map((state) => trace(shown.filter((n) => data.trials[n].state === state), stateColour(state))),
  ], {
    showlegend: false, dragmode: "select", selections: [], selectionrevision: Math.random(), ...layout,
    xaxis: { ...plotlyAxis(axis), ...layout.xaxis },
    yaxis: { type: score.scale, ...layout.yaxis },
  });
  if (isNew) {
    node.on("plotly_selected", (event) => {
      if (event?.range) selectRanges([[axis.id, extent(event.range.x)], [score.id, extent(event.range.y)]]);
    });
  }
}

function plotlyAxis(axis) {
  if (axis.labels) {
    const ticks = ticksOf(axis);
    return { tickvals: ticks.map(([n]) => n), ticktext: ticks.map(([, text]) => plain(text)), showgrid: false };
  }
  const distinct = [...new Set(axis.values.filter(isKnown))].sort((a, b) => a - b);
  const { height } = ruler(axis, [...axis.values.keys()]);
  const isListed = axis.id !== "spent" && distinct.every((x, n) => !n || height(x) - height(distinct[n - 1]) > 0.19);
  return { type: axis.scale, ...(isListed ? { tickvals: distinct, ticktext: distinct.map(shortNumber) } : {}) };
}

// Returns a step for each chart, so that the page can answer the reader in between.
function sliceSteps() {
  const order = data.importance.shares.map(([name]) => name), all = parameterAxes();
  const place = (axis) => (order.includes(axis.name) ? order.indexOf(axis.name) : order.length);
  const chosen = [...all].sort((a, b) => place(a) - place(b)).slice(0, MOST_SLICES).map((axis) => axis.id);
  const axes = data.trials.some((trial) => isKnown(trial.score)) ? all.filter((axis) => chosen.includes(axis.id)) : [];
  const box = byId("slices"), figureOf = (axis) => [...box.children].find((each) => each.dataset.axis === axis.id);
  byId("slices-section").hidden = !axes.length;
  const more = all.length > MOST_SLICES ? ` These are ${MOST_SLICES} of the ${all.length} parameters.` : "";
  fill("slices-note", `${data.score}: ${pointsNote()}${more}`, ...stateKeys());
  for (const each of [...box.children]) each.hidden = !chosen.includes(each.dataset.axis);
  for (const axis of axes.filter((each) => !figureOf(each))) {
    box.append(element("figure", {}, element("div", { style: "min-height: 220px" }), element("figcaption", {}, axis.name)));
    box.lastChild.dataset.axis = axis.id;
  }
  const layout = { height: 220, margin: { t: 22, r: 15, b: 10, l: 10 } };
  return axes.map((axis) => [figureOf(axis), () => drawScatter(figureOf(axis).firstChild, axis, layout)]);
}

function drawResults() {
  fill("results-heading", `Result against ${data.unit === "USD" ? "cost" : "time"}`);
  const ran = data.trials.filter((trial) => trial.attempts.length), missing = ran.filter((t) => !isKnown(t.score));
  if (missing.length === ran.length) return drawNothing("results", data.noValues);
  const leftOut = missing.length ? ` Left out, with no value: ${counted(missing.length, "trial")}.` : "";
  fill("results-note", pointsNote() + leftOut, ...stateKeys());
  return drawScatter(byId("results"), spentAxis(), {
    xaxis: { title: { text: spentAxis().name }, rangemode: "tozero", exponentformat: "none" },
    yaxis: { title: { text: wrapped(data.score, 36) } },
  });
}

// A combination counts once all its replicates have succeeded.
function records() {
  const places = data.places.map((value) => ({ value, trials: [] })), sign = data.goal === "maximize" ? -1 : 1;
  data.trials.forEach((trial) => places[trial.place].trials.push(trial));
  const whole = places.filter(({ value, trials }) => isKnown(value) && trials.every((t) => t.state === "succeeded"));
  whole.forEach((place) => { place.total = extent(place.trials.map((trial) => trial.total))[1]; });
  const found = [];
  for (const place of whole.sort((a, b) => a.total - b.total)) {
    if (!found.length || sign * place.value < sign * found.at(-1).value) found.push(place);
  }
  return found;
}

function drawBest() {
  const isMoney = data.unit === "USD", best = records();
  fill("best-heading", `Best result against ${isMoney ? "money" : "time"} spent`);
  if (!best.length) return drawNothing("best", data.metric ? "No trial has succeeded with a value." : data.noValues);
  const total = Math.max(best.at(-1).total, data.trials.reduce((sum, trial) => sum + trial.spent, 0));
  const share = total ? Math.round(100 * best.at(-1).total / total) : 100;
  fill("best-note", `The best was there after ${share}% of the ${isMoney ? "money" : "trials' time"}.`);
  const x = best.map((place) => place.total), y = best.map((place) => place.value);
  return draw("best", [
    { mode: "lines", hoverinfo: "skip", x: [...x, total], y: [...y, y.at(-1)], line: { shape: "hv", color: colour("note") } },
    {
      mode: "markers", hoverinfo: "text+y", x, y, text: best.map((place) => hoverText(place.trials[0])),
      customdata: best.map((place) => place.trials.map((trial) => trial.key)),
      marker: { size: 9, color: best.map((place) => colour(place.trials.some(isShown) ? "blue" : "faint")) },
    },
  ], {
    showlegend: false,
    xaxis: { title: { text: `${data.unit} for all trials so far` }, rangemode: "tozero", exponentformat: "none" },
    yaxis: { title: { text: wrapped(data.score, 36) }, type: scaleFor(y) },
  });
}
