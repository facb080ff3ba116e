/* The live page: asks for /status.json every second, and redraws. Links are relative, to work behind a proxy. */

const POLL_MS = 1000,
  PATIENCE_MS = 10000,
  MOST_RUNS_OPEN = 10,
  MOST_WORKERS_LISTED = 300;
const token = new URLSearchParams(location.search).get("token") ?? "";
const withToken = (path) => `${path}?token=${encodeURIComponent(token)}`;
const historyLink = (run, text) =>
  el("a", { href: `${withToken("history")}&name=${encodeURIComponent(run.name)}` }, text);
const standing = (run) => [run.owner, run.priority && `priority ${run.priority}`].filter(Boolean).join(" · ");
const elapsed = (run, status) =>
  duration(Math.max(0, (run.ended_unix_ms ?? status.unix_ms) - run.submitted_unix_ms) / 1000);
const bar = (done, total) => total > 0 && el("progress", { value: done, max: total });

function runningJobs(jobs) {
  const ofProgress = (show) => (job) => job.progress && show(job.progress);
  return table(jobs, [
    [
      "Job",
      (job) => [
        job.name,
        el(
          "small",
          `on ${job.worker}`,
          job.members > 0 && ` in a team of ${job.members + 1}`,
          job.helpers > 0 && ` with ${plural(job.helpers, "helper")}`,
          job.attempts > 1 && `, attempt ${job.attempts}`,
        ),
      ],
      "prose",
    ],
    [
      "Progress",
      ofProgress(({ done, total, unit }) => [
        bar(done, total),
        el("small", `${count(done)} of ${plural(total, unit ?? "part")}`),
      ]),
      "bar",
    ],
    ["Loss", ofProgress(({ figures }) => figure(figures.loss))],
    ["Accuracy", ofProgress(({ figures }) => percent(figures.correct / figures.scored))],
    ["Elapsed", (job) => duration(job.elapsed_s)],
    ["Left", ofProgress(({ done, total, rate }) => rate > 0 && duration((total - done) / rate))],
  ]);
}

function lossCurves(run, status) {
  const curves = status.curves.filter((curve) => curve.run === run.run).sort((a, b) => a.index - b.index);
  const series = curves.flatMap(({ name, loss }, index) => [
    { points: loss.points, colour: index, faint: true },
    { points: smooth(loss.points), colour: index, name },
  ]);
  return lineChart(series, {
    xTitle: "Update",
    yTitle: curves.length === 1 ? `Loss of ${curves[0].name}` : "Training loss",
    height: 220,
  });
}

function runCard(run, status) {
  return el(
    "section",
    el("h3", `${run.name} (run ${run.run}) `, badge(run.status)),
    el(
      "p.note",
      [standing(run), describeJobs(run.jobs), elapsed(run, status)].map((part) => part && `${part} · `),
      historyLink(run, "history"),
    ),
    run.status === "running" && bar(run.jobs.succeeded, run.jobs.total),
    run.error && el("pre", run.error),
    run.waiting.map((wait) =>
      el(wait.unplaceable ? "p.notice" : "p.note", `${plural(wait.jobs, "job")} waiting: ${wait.reason}`),
    ),
    runningJobs(run.running),
    lossCurves(run, status),
  );
}

function runsSection(status) {
  const newest = [...status.runs].reverse(),
    active = status.runs.filter((run) => run.status === "running");
  const open = active.length ? active.slice(0, MOST_RUNS_OPEN) : newest.slice(0, 1),
    others = newest.filter((run) => !open.includes(run));
  return [
    el("h2", "Runs"),
    !newest.length && note("None yet. Start one with drover submit."),
    open.map((run) => runCard(run, status)),
    others.length > 0 && [
      el("h3", "Other runs"),
      table(others, [
        ["Run", (run) => run.run],
        ["Name", (run) => historyLink(run, run.name), "short"],
        ["Owner", standing, "short"],
        ["Status", (run) => badge(run.status), "short"],
        [
          "Jobs",
          (run) => [describeJobs(run.jobs), run.error && el("small", shorten(run.error, 1000))],
          "prose",
        ],
        ["Submitted", (run) => moment(run.submitted_unix_ms), "short"],
        ["Time", (run) => elapsed(run, status)],
      ]),
    ],
  ];
}

function describeWorker({ cpu, kernel, gpus, labels }) {
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  return [cpu, kernel, gpus.length && plural(gpus.length, "GPU"), ...pairs].filter(Boolean).join(" · ");
}

/* Nothing for a worker that does not listen, so a cluster without links has no such column. */
function describeLinks({ peer_address: address, unreachable, peers_linked: linked, peers_relayed: relayed }) {
  const trouble = relayed ? `${relayed} of ${relayed + linked} relayed` : unreachable && "unreachable";
  return address && [address, trouble ? el("small", el("span.warn", trouble)) : el("small", `${linked} linked`)];
}

const describeWork = ({ job, run, running }) =>
  job && [`${job} (run ${run})`, running > 1 && el("small", `and ${running - 1} more`)];

function workersSection({ workers }) {
  return [
    el("h2", "Workers"),
    !workers.length && note("None has joined. Start one with drover worker --join."),
    table(workers.slice(0, MOST_WORKERS_LISTED), [
      ["Worker", (worker) => [worker.name, el("small", describeWorker(worker))], "prose"],
      [
        "Status",
        (worker) => [
          badge(worker.status),
          worker.silent_s > 5 && el("small", `silent for ${duration(worker.silent_s)}`),
        ],
        "short",
      ],
      ["Job", describeWork, "prose"],
      ["Links", describeLinks, "short"],
      ["Slots in use", (worker) => `${worker.running} of ${worker.slots}`],
      ["Threads", (worker) => worker.threads],
      ["GiB", (worker) => figure(worker.memory_bytes / 2 ** 30)],
      ["Succeeded", (worker) => count(worker.succeeded)],
      ["Failed", (worker) => count(worker.failed)],
    ]),
    workers.length > MOST_WORKERS_LISTED && note(`status.json lists all ${count(workers.length)}.`),
  ];
}

function render(status, problem) {
  const busy = status?.workers.filter((worker) => worker.job).length,
    scrolled = [...document.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  const main = document.querySelector("main");
  /* Until the charts are drawn the page is shorter, which would move the reader's place in it. */
  main.style.minHeight = `${main.offsetHeight}px`;
  main.replaceChildren(
    el(
      "div",
      el(
        "header",
        el("h1", "Drover"),
        el(problem ? "span.badge.bad" : "span.badge.good", problem ? "not updating" : "live"),
      ),
      problem && el("p.notice", problem),
      status && [
        note(
          `${count(busy)} of ${plural(status.workers.length, "worker")} busy · ${moment(status.unix_ms)} · version ${status.version} (commit ${status.commit})`,
        ),
        el(
          "nav",
          ["history", "status.json", "metrics"].map((path) => el("a", { href: withToken(path) }, path)),
        ),
        runsSection(status),
        workersSection(status),
      ],
    ),
  );
  drawCharts();
  main.style.minHeight = "";
  document.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
}

async function poll(last) {
  let status = last,
    problem = null;
  try {
    const reply = await fetch("status.json", {
      headers: { Authorization: `Bearer ${token}` },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (reply.ok) status = await reply.json();
    else problem = await reply.text();
  } catch {
    problem =
      "The coordinator does not answer, so this is the last that it said. Under drover run it ends with the run: see report.html in the output folder.";
  }
  setTimeout(poll, problem || document.hidden ? 5 * POLL_MS : POLL_MS, status);
  /* Redrawing would drop a selection that is about to be copied. */
  if (getSelection().isCollapsed) render(status, problem);
}
poll(null);
