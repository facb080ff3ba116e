/* Speed against quality, for each piece of work on each kind of machine. */

const PRECISIONS = ["fp32", "bf16", "fp16", "int8", "pure_bf16", "pure_fp16", "as_stored"];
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
    ]
  );
}

function commandSection({ summary }) {
  const rows = summary.sweep.filter((row) => row.workload === "command");
  const columns = (field) =>
    unique(rows.flatMap((row) => Object.keys(row[field] ?? {}))).map((key) => {
      const values = rows.map((row) => (Object.hasOwn(row[field] ?? {}, key) ? row[field][key] : undefined));
      const numbers = values.every((value) => !present(value) || isNumber(value));
      const show = (value) =>
        field === "metrics" && isNumber(value) && !Number.isInteger(value) ? figure(value) : asText(value);
      return [key, (row, index) => show(values[index]), numbers ? "number" : ""];
    });
  return (
    rows.length > 0 && [
      note("Each combination of parameters, then the figures that the command printed."),
      table(rows, [
        ...columns("parameters"),
        ...columns("metrics"),
        ["Worker", (row) => row.worker, "short"],
      ]),
    ]
  );
}
