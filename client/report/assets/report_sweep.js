/* A sweep: speed against quality for each piece of work on each kind of machine, and the commands. */

const PRECISIONS = ["fp32", "bf16", "fp16", "int8", "int16", "int4", "pure_bf16", "pure_fp16", "as_stored"];
const CASE_KEYS = ["workload", "model", "batch_size", "sequence_length", "cpu"];
const MOST_CASES_OPEN = 8;
const rateOf = (row) => row.tokens_per_s ?? row.images_per_s;
const precisionColour = (row) => Math.max(0, PRECISIONS.indexOf(row.precision));

function settingName(rows, row) {
  return [
    row.precision,
    varies(rows, "backend") && row.backend,
    varies(rows, "threads") && plural(row.threads, "thread"),
    varies(rows, "worker") && row.worker,
  ]
    .filter(Boolean)
    .join(", ");
}

function speedChart(rows, unit) {
  const [key, xTitle] = rows.some((row) => isNumber(row.kl_to_fp32))
    ? ["kl_to_fp32", "KL divergence from fp32 (log scale)"]
    : ["loss_drift", "Drift of the loss from fp32 (log scale)"];
  const points = rows
    .filter((row) => isNumber(row[key]) && isNumber(rateOf(row)))
    .map((row) => ({
      x: Math.max(0, row[key]),
      y: rateOf(row),
      low: (rateOf(row) * row.median_s) / row.max_s,
      high: (rateOf(row) * row.median_s) / row.min_s,
      name: settingName(rows, row),
      colour: precisionColour(row),
      hollow: !row.within_bounds,
    }));
  return points.length > 1 && scatterChart(points, { xTitle, yTitle: `${unit} a second` });
}

function speedUp(row) {
  if (!isNumber(row.speedup_vs_fp32)) return null;
  const tone = { faster: "good", slower: "bad" }[row.verdict] ?? "";
  const detail = row.precision !== "fp32" && range(row.speedup_ci95, (ratio) => ratio.toFixed(2));
  return [el(`span.${tone}`, row.speedup_vs_fp32.toFixed(2) + "×"), detail && el("small", detail)];
}

function sweepTable(rows, unit, advice) {
  const isChosen = (row) =>
    advice.some((one) => ["precision", "backend", "threads", "worker"].every((key) => one[key] === row[key]));
  return table(
    rows,
    [
      [
        "Setting",
        (row) => [
          settingName(rows, row),
          isChosen(row) && el("small", "recommended"),
          row.bound_missed && el("small", "out of bounds"),
        ],
        "short",
      ],
      ["Speed-up", speedUp],
      [`${unit}/s`, (row) => figure(rateOf(row))],
      ["A round", (row) => duration(row.median_s)],
      ["Peak MB", (row) => count(row.peak_rss_mb)],
      ["KL to fp32", (row) => figure(row.kl_to_fp32)],
      ["Same top choice", (row) => percent(row.top1_agreement)],
      ["Perplexity", (row) => figure(row.perplexity)],
      ["Accuracy", (row) => percent(row.accuracy)],
      ["Gradient error", (row) => percent(row.gradient_error)],
      ["Loss drift", (row) => figure(row.loss_drift)],
    ],
    { rowKind: (row) => (isChosen(row) ? "chosen" : "") },
  );
}

function sweepDetails(rows) {
  const onePerPrecision = unique(rows.map((row) => row.precision)).length === rows.length;
  const errors = rows
    .filter((row) => row.layer_errors)
    .map((row, index) => ({
      name: settingName(rows, row),
      colour: onePerPrecision ? precisionColour(row) : index,
      dots: true,
      points: row.layer_errors.map((error, layer) => [layer, error]),
    }));
  return folded(
    "Arithmetic, and error by layer",
    table(rows, [
      ["Setting", (row) => settingName(rows, row), "short"],
      ["Weights", (row) => row.storage, "short"],
      ["Multiplied in", (row) => row.arithmetic, "short"],
      ["Summed in", (row) => row.accumulator, "short"],
      ["Activations", (row) => row.activations, "short"],
      ["Kernel", (row) => row.kernel_detail, "short"],
      ["Loading", (row) => duration(row.load_s)],
      ["First token", (row) => duration(row.first_token_s)],
    ]),
    lineChart(errors, { xTitle: "Layer", yTitle: "Relative error against fp32", log: true, height: 210 }),
  );
}

function sweepCase(summary, rows, index) {
  const [first] = rows,
    unit = rows.some((row) => isNumber(row.images_per_s)) ? "Images" : "Tokens";
  const advice = (summary.recommendations ?? []).filter((one) =>
    CASE_KEYS.every((key) => one[key] === first[key]),
  );
  const title =
    `${first.workload}${first.model ? " with " + modelName(summary, first.model) : ""}, batch ${first.batch_size}` +
    (first.sequence_length ? `, length ${first.sequence_length}` : "");
  const machine = [
    first.cpu,
    first.kernel,
    !varies(rows, "threads") && plural(first.threads, "thread"),
    !varies(rows, "worker") && `worker ${first.worker}`,
  ]
    .filter(Boolean)
    .join(" · ");
  const body = [
    note(machine),
    speedChart(rows, unit),
    sweepTable(rows, unit, advice),
    rows
      .filter((row) => row.bound_missed)
      .map((row) => note(`${settingName(rows, row)} is out of bounds: ${row.bound_missed}.`)),
    sweepDetails(rows),
  ];
  return index < MOST_CASES_OPEN ? [el("h3", title), body] : folded(`${title}, on ${first.cpu}`, body);
}

function machinesPart(summary, rows) {
  const workers = groupBy(
    rows.filter((row) => row.machine),
    (row) => row.worker,
  ).map(([row]) => ({ ...row.machine, worker: row.worker }));
  const slow = new Map((summary.slow_workers ?? []).map((entry) => [entry.worker, entry]));
  const draw = (shown) =>
    table(shown, [
      ["Worker", (one) => one.worker, "short"],
      ["CPU", (one) => one.cpu, ""],
      ["Cores", (one) => count(one.cores)],
      ["GiB", (one) => figure(one.memory_bytes / 2 ** 30)],
      ["Kernel", (one) => one.kernel, "short"],
      ["Governor", (one) => one.governor, "short"],
      ["Time against its like", (one) => slow.has(one.worker) && el("span.bad", twoPlaces(slow.get(one.worker).time_ratio) + "×")],
    ]);
  const textOf = (one) => Object.values(one).join(" ");
  return workers.length > 0 && folded("Machines", paged(workers, { noun: "worker", size: 50, textOf }, draw));
}

function sweepSection({ summary }) {
  const cases = groupBy(
    summary.sweep.filter((row) => row.workload !== "command"),
    (row) => JSON.stringify(CASE_KEYS.map((key) => row[key])),
  );
  return (
    cases.length > 0 && [
      note(
        "Higher is faster, and further left is closer to fp32. A line spans the slowest and fastest rounds; a hollow point misses a quality bound. ",
        "Speed-ups are over fp32 on the same back end and threads, with 95% intervals.",
      ),
      cases.map((rows, index) => sweepCase(summary, rows, index)),
      machinesPart(summary, cases.flat()),
    ]
  );
}

/* ---- Commands ---- */

const COMMANDS_ON_A_PAGE = 100,
  MOST_METRIC_COLUMNS = 20,
  LONGEST_CELL = 200;
const VERDICT_TONES = { faster: "good", better: "good", slower: "bad", worse: "bad" };
const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
const cut = (text) => (text?.length > LONGEST_CELL ? text.slice(0, LONGEST_CELL) + "…" : text);
const twoPlaces = (ratio) => ratio.toFixed(2);

/* Of a row's time, or of one of its statistics. */
const ratioToBaseline = (of) =>
  isNumber(of?.ratio_to_baseline) && [
    el(`span.${own(VERDICT_TONES, of.verdict) ?? ""}`, twoPlaces(of.ratio_to_baseline) + "×"),
    of.ratio_ci95 && el("small", range(of.ratio_ci95, twoPlaces)),
  ];

const metricText = (value) => (isNumber(value) && !Number.isInteger(value) ? figure(value) : cut(asText(value)));

/* A double rounds whole numbers above 2^53. Where a row has one, the rows are read again, with those as text. */
function exactRows(summary) {
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  const holdsOne = (value) => isRounded(value) || (value instanceof Object && Object.values(value).some(holdsOne));
  if (!summary.sweep.some((row) => holdsOne([row.metrics, row.parameters]))) return summary.sweep;
  const { run, variants } = JSON.parse(document.getElementById("data").textContent, (_, value, context) =>
    isRounded(value) && context ? context.source : value,
  );
  return [run, ...(variants ?? [])].find((part) => part.summary.variant === summary.variant).summary.sweep;
}

/* A member that holds numbers gives way to their paths. */
function metricKeys(row) {
  const paths = Object.keys(row.metric_statistics ?? {});
  return Object.entries(row.metrics ?? {}).flatMap(([key, value]) => {
    const inner = value instanceof Object ? paths.filter((path) => path.startsWith(key + ".")) : [];
    return inner.length ? inner : key;
  });
}
const metricValue = (row, key) => own(row.metrics, key) ?? own(row.metric_statistics, key)?.median;

function metricCell(row, key) {
  const statistics = own(row.metric_statistics, key),
    value = metricValue(row, key);
  if (value === undefined || value === null) return null;
  const show = statistics?.values.some((one) => isNumber(one) && !Number.isInteger(one)) ? figure : metricText;
  return [
    show(value) ?? metricText(value),
    statistics?.min < statistics?.max && el("small", range([statistics.min, statistics.max], show)),
    statistics?.verdict && el("small", ratioToBaseline(statistics)),
  ];
}

/* A name from the summary becomes a link only if it is one of ours, and only as a relative path. */
function outputLink(path, folder, text) {
  const href = [folder, ...path.split("/")].filter(Boolean).map(encodeURIComponent).join("/");
  return path.startsWith("commands/") ? el("a", { href }, text) : text;
}

function commandTable(rows, keys, folder) {
  const column = (valueOf, cell) => (key) => [
    cut(key),
    (row) => cell(row, key),
    rows.every((row) => typeof (valueOf(row, key) ?? 0) === "number") ? "number" : "",
  ];
  const parameter = (row, key) => own(row.parameters, key);
  const outcome = (row) =>
    row.error
      ? el("span", { title: visible(row.error) }, badge(row.status), row.exit_status > 0 && el("small", `exit ${row.exit_status}`))
      : row.regression && el("span.badge.bad", "regression");
  const outputs = (row) => [
    outputLink(row.output, folder, "output"),
    (row.outputs ?? []).slice(0, 5).map((path) => el("small", outputLink(path, folder, path.split("/").at(-1)))),
    row.outputs?.length > 5 && el("small", `and ${count(row.outputs.length - 5)} more`),
  ];
  return table(rows, [
    ...keys.parameters.map(column(parameter, (row, key) => cut(asText(parameter(row, key))))),
    ["Worker", (row) => row.worker, "short"],
    ["Outcome", outcome, "short"],
    [
      "Time",
      (row) =>
        isNumber(row.median_s) && [
          duration(row.median_s),
          row.times_s?.length > 1 && el("small", range([row.min_s, row.max_s], duration)),
        ],
    ],
    ["To baseline", ratioToBaseline],
    ["CPU", (row) => duration(row.cpu_s)],
    ["Peak MB", (row) => count(row.peak_rss_mb)],
    ["Files", (row) => row.output && outputs(row), "short"],
    ...keys.metrics.slice(0, MOST_METRIC_COLUMNS).map(column(metricValue, metricCell)),
  ]);
}

function commandSection({ summary }) {
  const rows = exactRows(summary).filter((row) => row.workload === "command");
  if (!rows.length) return null;
  const keys = {
    parameters: unique(rows.flatMap((row) => Object.keys(row.parameters ?? {}))),
    metrics: unique(rows.flatMap(metricKeys)),
  };
  const folder = summary !== report.run.summary && summary.variant;
  const urgent = (row) => Boolean(row.error || row.regression);
  const long = rows.length > COMMANDS_ON_A_PAGE;
  const textOf = (row) =>
    [
      ...Object.entries(row.parameters ?? {}).map(([key, value]) => `${key}=${asText(value)}`),
      row.worker,
      row.status,
      row.error,
      row.verdict,
      row.regression && "regression",
    ]
      .filter(Boolean)
      .join(" ");
  return [
    note(
      "Each combination of parameters, then the figures that the command printed. ",
      rows.some((row) => row.times_s?.length > 1) && "A figure is the median of the repeats, above their range. ",
      rows.some((row) => row.baseline) && "Ratios to the baseline have 95% intervals. ",
      long && rows.some(urgent) && "Failures and regressions come first. ",
      summary.rows_left_out && `${count(summary.rows_left_out)} more are only in sweep.csv and summary.json. `,
      keys.metrics.length > MOST_METRIC_COLUMNS && `summary.json has all ${count(keys.metrics.length)} metrics.`,
    ),
    paged(
      long ? [...rows.filter(urgent), ...rows.filter((row) => !urgent(row))] : rows,
      { noun: "command", size: COMMANDS_ON_A_PAGE, textOf },
      (shown) => commandTable(shown, keys, folder),
    ),
    machinesPart(summary, rows),
  ];
}
