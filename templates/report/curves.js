// Learning curves. The replicates of a combination are drawn as their mean, in a band.

const CURVE_COLOURS = ["blue", "amber", "green", "red", "violet"];

// A curve's value at a step, between its own points. It has none outside them.
function valueAt([steps, values], step) {
  const next = steps.findIndex((each) => each >= step);
  if (steps[next] === step) return values[next];
  if (next < 1 || !isKnown(values[next - 1]) || !isKnown(values[next])) return null;
  const share = (step - steps[next - 1]) / (steps[next] - steps[next - 1]);
  return values[next - 1] + share * (values[next] - values[next - 1]);
}

// Rows carry no time, so a trial's time and cost are spread evenly over its steps.
function along(steps, trial, axis) {
  if (axis === "step") return steps;
  const [first, last] = extent(steps), gap = (last - first) / (steps.length - 1) || 1;
  return steps.map((step) => trial[axis] * (step - first + gap) / (last - first + gap));
}

function lineOf(trials, curves, axis) {
  const longest = trials.reduce((a, b) => (curves[b.key][0].at(-1) > curves[a.key][0].at(-1) ? b : a));
  const [steps, values] = curves[longest.key], line = { trials, x: along(steps, longest, axis), y: values };
  if (trials.length === 1) return line;
  const all = steps.map((step) => trials.map((trial) => valueAt(curves[trial.key], step)).filter(isKnown));
  const y = all.map((each) => (each.length ? each.reduce((a, b) => a + b) / each.length : null));
  const known = line.x.flatMap((x, n) => (all[n].length ? [[x, ...extent(all[n])]] : []));
  return { ...line, y, band: [...known.map(([x, low]) => [x, low]), ...known.reverse().map(([x, , high]) => [x, high])] };
}

// All in one trace, as hundreds of traces are slow to draw.
function lineTrace(lines, color, width) {
  const inOneList = (of) => lines.flatMap((line) => [...of(line), null]);
  const eachPoint = (of) => inOneList((line) => Array(line.x.length).fill(of(line)));
  return {
    x: inOneList((line) => line.x), y: inOneList((line) => line.y), line: { color, width }, marker: { color, size: 5 },
    mode: lines.some((line) => line.x.length === 1) && lines.every((line) => line.x.length < 20) ? "lines+markers" : "lines",
    hovertext: eachPoint((line) => hoverText(line.trials[0])), hoverinfo: "text+x+y", showlegend: false,
    customdata: eachPoint((line) => line.trials.map((trial) => trial.key)),
  };
}

function namedTraces(line, n) {
  const color = colour(CURVE_COLOURS[n]), labels = line.trials.map((trial) => trial.label).sort();
  const name = plain(labels.length > 1 ? `${labels[0]} and ${labels.length - 1} more` : labels[0]);
  const mean = { ...lineTrace([line], color, 2), name, showlegend: true, legendrank: n + 1, legendgroup: name };
  if (!line.band) return [mean];
  return [{
    x: line.band.map(([x]) => x), y: line.band.map(([, y]) => y), mode: "none", fill: "toself",
    fillcolor: `${color}30`, hoverinfo: "skip", showlegend: false, legendgroup: name,
  }, mean];
}

function drawCurves() {
  const { metrics, note } = data.curves, choice = byId("curve-metric"), wanted = choice.value;
  byId("curve-choices").hidden = !metrics.length;
  if (!metrics.length) return drawNothing("curves", note || data.noValues);
  if (data.unit !== "USD") byId("curve-axis").querySelector("[value=spent]")?.remove();
  fill("curve-metric", ...metrics.map(([name]) => element("option", { value: name }, name)));
  const [name, curves] = metrics.find(([each]) => each === wanted) ?? metrics[0], axis = byId("curve-axis").value;
  choice.value = name;
  const places = new Map();
  for (const trial of data.trials.filter((each) => curves[each.key])) {
    places.set(trial.place, [...(places.get(trial.place) ?? []), trial]);
  }
  const lines = [...places.values()].map((trials) => lineOf(trials, curves, axis));
  const shown = lines.filter((line) => line.trials.some(isShown));
  const named = shown.slice(0, CURVE_COLOURS.length), rest = shown.slice(named.length);
  const isRunning = (line) => line.trials.some((trial) => trial.state === "running");
  const standsOut = (line) => rest.includes(line) && (hasSelection() || isRunning(line));
  const unnamed = lines.filter((line) => !named.includes(line));
  fill("curves-note", [
    !shown.length ? "No selected trial has this curve." : `The best ${hasSelection() ? "selected " : ""}are in colour.`,
    lines.some((line) => line.band) ? "A band spans a combination's replicates, around their mean." : "",
    axis === "step" ? "" : "A trial's total is spread evenly over its steps.",
    "Drag to zoom, and click to select.", note,
  ].filter(Boolean).join(" "));
  const titles = { step: "Step", minutes: "Minutes for the trial", spent: "USD for the trial" };
  return draw("curves", [
    lineTrace(unnamed.filter((line) => !standsOut(line)), colour("faint"), 1),
    lineTrace(unnamed.filter(standsOut), colour("note"), 1),
    ...named.map(namedTraces).reverse().flat(),
  ], {
    height: 380, uirevision: `${name} against ${axis}`, showlegend: true,
    xaxis: { title: { text: titles[axis] }, exponentformat: axis === "step" ? "SI" : "none" },
    yaxis: { title: { text: wrapped(name, 40) }, type: scaleFor(lines.flatMap((line) => line.y)) },
  });
}

byId("curve-metric").onchange = byId("curve-axis").onchange = () => render();
