/* How the run went, and how to repeat it. */

const LANE_PX = 26;
const CLOCK_UNITS = [
  [10800, 3600, "Hours"],
  [180, 60, "Minutes"],
  [0, 1, "Seconds"],
];
const JOB_KINDS = [
  [/(^|: )(train|reference of) /, "training"],
  [/(^|: )validate /, "validation"],
  [/(^|: )(evaluate|loss of|replies of) /, "evaluation"],
  [/(^|: )sweep /, "sweep"],
  [/(^|: )command /, "command"],
  [/(^|: )(sample|keep replies for) /, "practice"],
  [/^/, "other"],
];
const isBroken = (attempt) => attempt.outcome === "failed" || attempt.outcome === "lost";

function attemptsOf(timeline) {
  return timeline.jobs.flatMap((job) =>
    job.attempts.map((attempt, index) => {
      const kind = JOB_KINDS.findIndex(([pattern]) => pattern.test(job.name));
      const [from, to] = [attempt.started_unix_ms, attempt.ended_unix_ms ?? timeline.ended_unix_ms].map(
        (ms) => Math.max(0, ms - timeline.submitted_unix_ms) / 1000,
      );
      const look = isBroken(attempt)
        ? { colour: "bad", name: "failed or lost" }
        : attempt.outcome === "succeeded"
          ? { colour: kind, name: JOB_KINDS[kind][1] }
          : { colour: 7, name: "stopped" };
      return {
        ...attempt,
        job: job.name,
        number: index + 1,
        attempts: job.attempts.length,
        from,
        to: Math.max(from, to),
        look,
      };
    }),
  );
}

function drawAttempt(attempt, x, y) {
  const width = Math.max(1.5, x(attempt.to) - x(attempt.from) - 1),
    whole = attempt.outcome === "succeeded";
  const name = attempt.job + (attempt.number > 1 ? ` (attempt ${attempt.number})` : "");
  return [
    svg(
      whole ? "rect.block" : "rect.block.broken",
      colour(attempt.look.colour),
      { x: x(attempt.from), y, width, height: LANE_PX - 6, rx: 2 },
      svg("title", `${name}: ${attempt.outcome} after ${duration(attempt.to - attempt.from)}`),
    ),
    width > 56 &&
      svg(whole ? "text.inside" : "text", { x: x(attempt.from) + 5, y: y + 14 }, shorten(name, width - 10)),
  ];
}

/* A worker has as many lanes as it ran jobs at once. */
function lanesOf(attempts) {
  const lanes = [];
  for (const attempt of [...attempts].sort((a, b) => a.from - b.from || a.to - b.to)) {
    const free = lanes.find((lane) => lane.at(-1).to <= attempt.from);
    if (free) free.push(attempt);
    else lanes.push([attempt]);
  }
  return lanes;
}

function timelineChart(attempts) {
  const lanes = groupBy(attempts, (attempt) => attempt.worker)
    .sort(([a], [b]) => a.worker.localeCompare(b.worker, "en", { numeric: true }))
    .flatMap(lanesOf);
  const end = extent(attempts.map((attempt) => attempt.to))[1],
    [, unit, unitName] = CLOCK_UNITS.find(([least]) => end >= least);
  return chart(
    "Jobs by worker over time",
    (width) => {
      const left = Math.min(
          width / 4,
          12 + CHARACTER_PX * extent(lanes.map(([{ worker }]) => worker.length))[1],
        ),
        bottom = lanes.length * LANE_PX + 2;
      const axis = linearAxis([0, end / unit], (width - left) / 80),
        x = (seconds) => left + axis.at(seconds / unit) * (width - left - 12);
      return {
        height: bottom + 38,
        parts: [
          axis.ticks.map((tick) => [
            svg("line.grid", { x1: x(tick * unit), x2: x(tick * unit), y1: 0, y2: bottom }),
            svg("text", { x: x(tick * unit), y: bottom + 14, "text-anchor": "middle" }, axis.format(tick)),
          ]),
          svg(
            "text",
            { x: (left + width) / 2, y: bottom + 33, "text-anchor": "middle" },
            `${unitName} since submission`,
          ),
          lanes.map((lane, index) => [
            svg(
              "text.label",
              { x: 0, y: index * LANE_PX + 17 },
              shorten(lane[0].worker, left - 6),
              svg("title", lane[0].worker),
            ),
            lane.map((attempt) => drawAttempt(attempt, x, index * LANE_PX + 3)),
          ]),
        ],
      };
    },
    groupBy(attempts, (attempt) => attempt.look.name).map(([{ look }]) => look),
  );
}

function timelineSection(summary, timeline) {
  if (!timeline) return null;
  const attempts = attemptsOf(timeline),
    repeated = attempts.filter((attempt) => attempt.attempts > 1 || isBroken(attempt));
  const retries = table(repeated.slice(0, 200), [
    ["Job", (one) => one.job, "prose"],
    ["Attempt", (one) => one.number],
    ["Worker", (one) => one.worker, "short"],
    ["Began after", (one) => duration(one.from)],
    ["Took", (one) => duration(one.to - one.from)],
    ["Outcome", (one) => badge(one.outcome), "short"],
  ]);
  return [
    note(
      describeJobs(summary.jobs),
      summary.variant && ", over the whole grid",
      ". ",
      summary.jobs.cached > 0 && "Cached jobs did not run again, so they are not drawn. ",
      timeline.jobs_left_out > 0 && `The last ${plural(timeline.jobs_left_out, "job")} are left out.`,
    ),
    attempts.length > 0 && timelineChart(attempts),
    retries &&
      (repeated.length > 10
        ? folded("Retries and failures", retries)
        : [el("h3", "Retries and failures"), retries]),
  ];
}

function repeatSection({ summary, config }) {
  return [
    el(
      "p",
      `Made by Drover ${summary.version}, with numerics version ${summary.numerics}. `,
      "Given that numerics version and the inputs below, the native back end gives the same adapters and predictions on any machine. Timings will differ.",
    ),
    el("pre", "drover run config.resolved.yaml"),
    config && folded("config.resolved.yaml", el("pre", config)),
    table(
      summary.inputs ?? [],
      [
        ["Input", (input) => input.name, "prose"],
        ["SHA-256", (input) => input.sha256, "verbatim.hash"],
      ],
      { kind: "stacks" },
    ),
  ];
}
