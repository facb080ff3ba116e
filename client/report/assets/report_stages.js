/* Training: curves, forgetting, replies and the adapters' updates. */

/* The figures of an eval_dataset. `slack` is the worsening that is still put down to chance. */
const MEASURES = [
  { key: "exact_match", name: "exact match", format: percent, better: 1, slack: () => 0.02 },
  { key: "accuracy", name: "accuracy", format: percent, better: 1, slack: () => 0.02 },
  { key: "pearson", name: "Pearson", format: figure, better: 1, slack: () => 0.02 },
  { key: "loss", name: "loss", format: figure, better: -1, slack: (loss) => Math.max(0.05 * loss, 0.01) },
];
function cellOf(summary, after, dataset) {
  const cell = (summary.forgetting ?? []).find((one) => one.after === after && one.dataset === dataset);
  return cell && { ...cell.metrics, ...cell };
}
const hasWorsened = (measure, from, to) => (from - to) * measure.better > measure.slack(from);

/* Null until the stage has finished. */
const stageFolder = (stage) => stage.adapter ?? stage.model;

/* The stages that have curves, laid end to end. */
function stageSpans({ summary, curves }) {
  let end = 0;
  return summary.stages.flatMap((stage, index) => {
    const last = Object.hasOwn(curves, stage.name) && curves[stage.name].loss.points.at(-1);
    return last
      ? [
          {
            stage,
            name: stage.name,
            colour: index,
            curves: curves[stage.name],
            from: end,
            to: (end += last[0]),
          },
        ]
      : [];
  });
}
const shifted = (span, points) => points.map(([step, value]) => [span.from + step, value]);

function lossChart(spans) {
  const series = spans.flatMap((span) => {
    const points = shifted(span, span.curves.loss.points);
    const evaluations = shifted(
      span,
      (span.stage.evaluations ?? []).map(({ step, loss }) => [step, loss]),
    );
    return [
      { points, colour: span.colour, faint: true },
      { points: smooth(points), colour: span.colour },
      { points: evaluations, colour: "ink", name: "evaluation loss at", dots: true, hollow: true },
    ];
  });
  const merged = spans.some((span) => span.curves.loss.values_a_point > 1);
  return (
    spans.length > 0 && [
      lineChart(series, { xTitle: "Update", yTitle: "Training loss", spans, legend: false }),
      note(
        spans.some((span) => span.curves.loss.points.length >= 20) &&
          `The bold line is a moving mean of the faint one, which shows ${merged ? "means of neighbouring updates" : "every update"}. `,
        spans.some((span) => span.stage.evaluations?.length) && "Rings are the loss on the eval_dataset. ",
        spans.length > 1 && "Each stage has its own data, so losses do not compare across a boundary.",
      ),
    ]
  );
}

function optimiserCharts(spans) {
  const charts = [
    ["learning_rate", "Learning rate"],
    ["grad_norm", "Gradient norm, before clipping"],
    ["ips", "Rows a second, smoothed", smooth],
  ].map(([key, yTitle, shape = (points) => points]) =>
    lineChart(
      spans.map((span) => ({ points: shape(shifted(span, span.curves[key].points)), colour: span.colour })),
      { xTitle: "Update", yTitle, spans, zero: true, height: 180 },
    ),
  );
  return spans.length > 0 && folded("Learning rate, gradient norm and speed", el("div.cards", charts));
}

function stageTable(stages) {
  const remarks = (stage) =>
    [
      stage.cached && "cached",
      stage.stopped_early && `stopped early, of ${count(stage.planned_steps)}`,
      stageFolder(stage) && stage.kept_step !== stage.steps && `kept update ${count(stage.kept_step)}`,
      !stageFolder(stage) && "did not finish",
      stage.truncated && `${plural(stage.truncated, "row")} cut`,
      stage.seen_in_training && `${plural(stage.seen_in_training, "evaluation row")} also trained on`,
      stage.dropped && `${plural(stage.dropped, "row")} dropped`,
    ]
      .filter(Boolean)
      .join("; ");
  return table(stages, [
    ["Stage", (stage) => [stage.name, el("small", `${stage.task}, ${stage.finetuning_type === "full" ? "full" : stage.mode}`)], "short"],
    ["Rows", (stage) => count(stage.rows)],
    ["Updates", (stage) => count(stage.steps)],
    ["Trained parameters", (stage) => count(stage.trainable_parameters)],
    ["Mean loss", (stage) => figure(stage.train_loss)],
    ["Evaluation loss", (stage) => figure(stage.eval_loss)],
    ["Evaluation accuracy", (stage) => percent(stage.eval_accuracy)],
    ["Exact match", (stage) => percent(stage.exact_match)],
    ["Notes", (stage) => remarks(stage) || null, "prose"],
  ]);
}

function partsTable(stages) {
  const parts = stages.flatMap((owner) => (owner.parts ?? []).map((part) => ({ ...part, owner })));
  return (
    parts.length > 0 && [
      el("h3", "Where the rows came from"),
      table(parts, [
        ["Stage", (part) => part.owner.name, "short"],
        ["Source", (part) => [part.path ?? `replay of ${part.stage}`, el("small", part.shape)], "prose"],
        ["Rows", (part) => count(part.rows)],
        ["Share", (part) => percent(part.rows / part.owner.rows)],
        ["Available", (part) => count(part.available)],
        ["Held out", (part) => (part.held_out ? count(part.held_out) : null)],
      ]),
    ]
  );
}

function forgettingTable(summary) {
  const cells = summary.forgetting ?? [],
    order = summary.stages.map((stage) => stage.name);
  const columns = unique(cells.map((cell) => cell.dataset)).flatMap((dataset) =>
    MEASURES.map((measure) => [
      [dataset, el("br"), measure.name],
      (after) => {
        const value = cellOf(summary, after, dataset)?.[measure.key],
          learnt = cellOf(summary, dataset, dataset)?.[measure.key];
        if (!isNumber(value)) return null;
        if (after === dataset) return strong(measure.format(value));
        const worse = order.indexOf(after) > order.indexOf(dataset) && hasWorsened(measure, learnt, value);
        return worse ? el("span.bad", "▾ ", measure.format(value)) : measure.format(value);
      },
    ]),
  );
  return (
    cells.length > 0 && [
      el("h3", "Forgetting"),
      note(
        "Each stage's eval_dataset, scored after every stage. Bold is just after its own stage. ▾ is worse than that by over 2 points, or by over 5% and 0.01 of loss.",
      ),
      table(unique(cells.map((cell) => cell.after)), [
        ["Model", (after) => (after === "base" ? "base" : `after ${after}`), "short"],
        ...columns,
      ]),
    ]
  );
}

function sampleTables(summary) {
  return groupBy(summary.samples ?? [], (sample) => sample.stage).map((samples, index) => {
    const title = `Replies before and after ${samples[0].stage}`;
    const rows = table(
      samples,
      ["Prompt", "Reference", "Before", "After"].map((name) => [
        name,
        (sample) => sample[name.toLowerCase()],
        "verbatim",
      ]),
      { kind: "stacks" },
    );
    return index === 0 && JSON.stringify(samples).length < 2000
      ? [el("h3", title), rows]
      : folded(title, rows);
  });
}

/* "transformer.h.3.attn.c_attn" is attn.c_attn of layer 3. */
function normCard(stage, norms, kinds) {
  const layered = norms.filter((one) => one.place),
    outside = norms.filter((one) => !one.place);
  const series = groupBy(layered, (one) => one.place[2]).map((group) => ({
    name: group[0].place[2],
    colour: kinds.indexOf(group[0].place[2]),
    dots: true,
    points: group.map((one) => [Number(one.place[1]), one.norm]).sort(([a], [b]) => a - b),
  }));
  return el(
    "div",
    el(
      "h4",
      `${stage}, rank ${unique(norms.map((one) => one.rank)).join(" and ")}`,
      series.length === 1 && `, ${series[0].name}`,
    ),
    lineChart(series, { xTitle: "Layer", yTitle: "Norm of the update", zero: true, height: 200 }),
    outside.length > 0 && note(outside.map((one) => `${one.module}: ${figure(one.norm)}`).join("; ")),
  );
}

function normCharts({ summary, norms }) {
  const placed = summary.stages
    .filter(({ name }) => Object.hasOwn(norms, name) && norms[name].length)
    .map(({ name }) => [
      name,
      norms[name].map((one) => ({ ...one, place: /\.(\d+)\.(.+)$/.exec(one.module) })),
    ]);
  const kinds = unique(
    placed.flatMap(([, list]) => list.filter((one) => one.place).map((one) => one.place[2])),
  );
  return (
    placed.length > 0 && [
      el("h3", "Where the adapters changed the model"),
      note(
        "The Frobenius norm of the update, scale × B A, that each stage's own adapter makes to a weight matrix.",
      ),
      el(
        "div.cards",
        placed.map(([stage, list]) => normCard(stage, list, kinds)),
      ),
    ]
  );
}

function trainingSection(part) {
  const spans = stageSpans(part),
    { summary } = part;
  return (
    summary.stages.length > 0 && [
      lossChart(spans),
      stageTable(summary.stages),
      partsTable(summary.stages),
      optimiserCharts(spans),
      preferenceSection(spans),
      forgettingTable(summary),
      stageClassifiers(summary),
      sampleTables(summary),
      normCharts(part),
    ]
  );
}
