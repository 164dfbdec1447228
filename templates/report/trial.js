// One trial, opened over the page.

const LOG_POLL_MS = 15000;
const opened = { key: null, state: null, askedAt: 0 };

function openTrial(key) {
  Object.assign(opened, { key, state: null });
  fill("trial-files");
  byId("trial").showModal();
  showTrial();
}

function showTrial() {
  const trial = byId("trial").open && data.trials.find((each) => each.key === opened.key);
  if (!trial) return;
  const pairs = (entries) => element("dl", {}, ...entries.flatMap(([name, value]) =>
    [element("dt", {}, name), element("dd", {}, value)]));
  fill("trial-title", `Trial ${trial.label}: ${trial.state}`);
  fill("trial-facts",
    pairs(Object.entries(trial.facts)),
    ...part("Parameters", trial.params, pairs),
    ...part("Last values", trial.metrics, pairs),
    ...part("Attempts", trial.attempts, (texts) => list("ol", texts)));
  if (!trial.attempts.length) return;
  if (data.pollSeconds) fetchFiles(trial);
  else showFiles(trial, trial.details);
}

const list = (tag, texts) => element(tag, {}, ...texts.map((text) => element("li", {}, text)));
const part = (title, content, show) => (content?.length ? [element("h3", {}, title), show(content)] : []);

function showFiles(trial, details) {
  const [sweep, id] = trial.key.split("/"), which = `${sweep} --trial ${id}${data.flags}`;
  const commands = `spotrun logs ${which}\nspotrun pull ${which} --to results`;
  fill("trial-files",
    ...part("Files", details?.files, (texts) => list("ul", texts)),
    ...part("The end of its log", details?.log, (text) => element("pre", {}, text)),
    ...part(details ? "For all of it" : "Its files and its log are not in this report. To get them",
      commands, (text) => element("pre", {}, text)));
}

async function fetchFiles(trial) {
  const isStale = trial.state === "running" && Date.now() > opened.askedAt + LOG_POLL_MS;
  if (trial.state === opened.state && !isStale) return;
  Object.assign(opened, { state: trial.state, askedAt: Date.now() });
  const text = await ask(`trials/${trial.key}`);
  if (opened.key === trial.key) showFiles(trial, text && JSON.parse(text));
}

byId("trial").onclick = (event) => {
  const { left, right, top, bottom } = byId("trial").getBoundingClientRect(), { clientX: x, clientY: y } = event;
  if (event.target === byId("trial") && (x < left || x > right || y < top || y > bottom)) byId("trial").close();
};
