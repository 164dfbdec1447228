// The machines over time, the bill, and renting against owning.

const MOST_HOVERED_ATTEMPTS = 1000;

// Makes one bar of attempts that follow each other closely in a lane.
function joined(attempts) {
  const bars = [], lastIn = new Map();
  for (const each of attempts) {
    const last = lastIn.get(each.lane);
    if (last && each.from - last.to < (each.to - each.from) / 20) last.to = each.to;
    else lastIn.set(each.lane, bars[bars.push({ ...each }) - 1]);
  }
  return bars;
}

function drawTimeline() {
  const { instances, attempts, lanes, unit, note } = data.timeline;
  if (!instances.length) return drawNothing("timeline", note);
  fill("timeline-note", note);
  const height = Math.min(700, 110 + Math.max(30 * instances.length, 11 * lanes));
  const middle = (each) => each.lane + (each.lanes - 1) / 2;
  const traces = [{
    type: "bar", orientation: "h", name: "machine", marker: { color: colour("rule"), line: { width: 0 } },
    base: instances.map((each) => each.from), x: instances.map((each) => each.to - each.from),
    y: instances.map(middle), width: instances.map((each) => each.lanes + 0.3),
    hovertext: instances.map((each) => plain(each.label)), hoverinfo: "text",
  }];
  // One broken line for each kind of end, as thousands of separate shapes are slow to draw.
  const width = Math.max(1, Math.min(14, 0.7 * (height - 110) / lanes));
  const kindOf = (each) => (isShown(data.trials[each.trial]) ? each.end : "not selected");
  for (const kind of new Set(attempts.map(kindOf).sort())) {
    const all = attempts.filter((each) => kindOf(each) === kind), isFew = all.length <= MOST_HOVERED_ATTEMPTS;
    const [own, shares] = isFew ? [all, [0, 0.5, 0.97]] : [joined(all), [0, 1]];
    const eachPoint = (of) => own.flatMap((each) => [...shares.map((share) => of(each, share)), null]);
    const color = kind === "not selected" ? colour("faint") : stateColour(kind);
    traces.push({
      name: kind, mode: "lines", line: { color, width, simplify: false }, hoverinfo: isFew ? "text" : "skip",
      x: eachPoint((each, share) => each.from + share * (each.to - each.from)), y: eachPoint((each) => each.lane),
      text: isFew ? eachPoint((each) => plain(`${data.trials[each.trial].label}: ${each.end}`)) : null,
      customdata: isFew ? eachPoint((each) => [data.trials[each.trial].key]) : null,
    });
  }
  const reclaimed = instances.filter((each) => each.reclaimed);
  traces.push({
    name: "reclaimed", mode: "markers", marker: { symbol: "x", color: colour("text"), size: 9 },
    x: reclaimed.map((each) => each.to), y: reclaimed.map(middle), hoverinfo: "name",
  });
  const [mostNames, nameWidth] = innerWidth < 700 ? [12, 14] : [20, 40];
  const named = instances.filter((_, n) => n % Math.ceil(instances.length / mostNames) === 0);
  return draw("timeline", traces, {
    height,
    xaxis: { title: { text: `${unit} from the first launch` } },
    yaxis: {
      range: [lanes - 1, -1], showgrid: false,
      tickvals: named.map(middle), ticktext: named.map((each) => wrapped(each.name, nameWidth)),
    },
  });
}

function drawAmounts(id, amounts) {
  return draw(id, [{
    type: "bar", orientation: "h", marker: { color: colour("blue") }, hoverinfo: "skip", cliponaxis: false,
    y: amounts.map(([name]) => name), x: amounts.map(([, usd]) => usd),
    text: amounts.map(([, , text]) => plain(text)), textposition: "outside",
  }], {
    height: 190, margin: { t: 5, r: 110, b: 5, l: 10 },
    xaxis: { visible: false, fixedrange: true, rangemode: "nonnegative" },
    yaxis: { autorange: "reversed", showgrid: false, fixedrange: true, ticksuffix: " " },
  });
}

function drawCost() {
  byId("cost-section").hidden = !data.cost;
  if (!data.cost) return null;
  fill("cost-note", data.cost.note);
  return Promise.all([drawAmounts("purposes", data.cost.purposes), drawAmounts("items", data.cost.items)]);
}

function drawBreakEven() {
  const { verdict, assumptions, lines, crossings, axis } = data.owning;
  fill("verdict", verdict);
  fill("assumptions", ...assumptions.map((each) => element("li", {}, ...withCode(each))));
  if (!lines.length) return null;
  const colours = { spot: "blue", "on-demand": "note" };
  const traces = lines.map((line) => ({
    name: plain(line.name), x: line.x, y: line.y, mode: "lines",
    line: { color: colour(colours[line.name] ?? "amber"), width: line.is_range ? 0 : 2.5 },
    ...(line.is_range
      ? { fill: "toself", fillcolor: `${colour("amber")}30`, hoverinfo: "skip" }
      : { hovertemplate: "$%{y:,.0f} at %{x:,.0f} hours" }),
  }));
  traces.push({
    name: "break-even", mode: "markers", marker: { color: colour("text"), size: 9 },
    x: crossings.map(([hours]) => hours), y: crossings.map(([, usd]) => usd),
    hovertemplate: "$%{y:,.0f} at %{x:,.0f} hours",
  });
  return draw("break-even", traces, {
    xaxis: { title: { text: plain(axis) }, rangemode: "tozero" },
    yaxis: { title: { text: "USD a month" }, rangemode: "tozero" },
  });
}
