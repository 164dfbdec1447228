// Draws every view from the data and the selection, and fetches newer data if the page is served.

function showSummary() {
  fill("about", ...withCode(data.about));
  fill("warning", ...withCode(data.warning));
  fill("tiles", ...data.tiles.map(([name, value, detail]) => element(
    "div", {}, element("dt", {}, name), element("dd", {}, value, element("small", {}, detail)))));
  fill("what-next", ...data.next.map((each) => element("li", {}, ...withCode(each))));
  byId("next-section").hidden = !data.next.length;
}

function showSelection() {
  const chosen = data.trials.filter(isSelected), button = byId("open-selected");
  byId("selection").hidden = !hasSelection();
  fill("selected", `${chosen.length.toLocaleString("en")} of ${counted(data.trials.length, "trial")} selected`);
  button.hidden = !chosen.length;
  if (!chosen.length) return;
  fill("open-selected", `Open ${chosen.length > 1 ? "the best, " : ""}${chosen[0].label}`);
  button.onclick = () => openTrial(chosen[0].key);
}

const plotlyIsLoaded = new Promise((resolve) => { addEventListener("DOMContentLoaded", resolve); });
let newestRender = 0, isPressed = false;

// The charts in view come first. A later call takes over from one that is still drawing.
async function render() {
  const own = ++newestRender;
  delete document.body.dataset.drawn;
  [showSummary, showSelection, showImportance, showParallel, showLeaderboard, showTrial].forEach((show) => show());
  await plotlyIsLoaded;
  const charts = { curves: drawCurves, best: drawBest, results: drawResults, timeline: drawTimeline,
    "cost-note": drawCost, "break-even": drawBreakEven };
  const steps = [...sliceSteps(), ...Object.entries(charts).map(([id, step]) => [byId(id).parentElement, step])];
  const isInView = ([node]) => node.getBoundingClientRect().bottom > 0 && node.getBoundingClientRect().top < innerHeight;
  for (const [, step] of [...steps.filter(isInView), ...steps.filter((each) => !isInView(each))]) {
    await pause(0);
    while (isPressed) await pause(0.1); // A chart that is redrawn loses the drag.
    if (own !== newestRender) return;
    await step();
  }
  if (own === newestRender) document.body.dataset.drawn = "yes";
}

const pause = (seconds) => new Promise((resolve) => { setTimeout(resolve, 1000 * seconds); });

// Returns the server's answer, or says why there is none.
async function ask(path) {
  try {
    const reply = await fetch(path), text = await reply.text();
    fill("offline", reply.ok ? "" : `This page is out of date. ${text}`);
    return reply.ok ? text : null;
  } catch {
    fill("offline", "This page is out of date, as the command that served it has ended.");
    return null;
  }
}

// A category that is new can move the others along its axis.
function moveRanges(oldAxes) {
  for (const { id, labels } of parameterAxes()) {
    const range = selection.ranges.get(id), old = oldAxes.find((each) => each.id === id)?.labels;
    const kept = range && labels && old?.filter((_, n) => range[0] <= n && n <= range[1]);
    if (kept?.length && old.length !== labels.length) {
      selection.ranges.set(id, [labels.indexOf(kept[0]) - 0.4, labels.indexOf(kept.at(-1)) + 0.4]);
    }
  }
}

async function keepUpToDate() {
  for (let last = null; ;) {
    await pause(data.pollSeconds);
    const text = document.hidden ? null : await ask("data");
    if (text && text !== last && !isPressed) {
      const oldAxes = parameterAxes();
      [last, data] = [text, JSON.parse(text)];
      moveRanges(oldAxes);
      if (selection.ranges.size) applyRanges();
      await render();
    }
  }
}

let drawnWidth = innerWidth;
byId("clear").onclick = () => selectTrials([]);
addEventListener("pointerdown", (event) => { isPressed = !event.button && event.target.tagName !== "SELECT"; }, true);
for (const name of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(name, (event) => { isPressed &&= name === "blur" && event.target !== window; }, true);
}
addEventListener("resize", () => {
  if (drawnWidth !== innerWidth) render();
  drawnWidth = innerWidth;
});
matchMedia("screen and (prefers-color-scheme: dark)").onchange = render;
render();
if (data.pollSeconds) keepUpToDate();
