/* The findings: the summary's own sentences, and others that its figures support. */

const MOST_FINDINGS_SHOWN = 8;
const strong = (text) => el("strong", text);

/* What a held-out set is best judged by. */
const MEASURES = [
  { key: "exact_match", name: "exact match", format: percent, better: 1, slack: () => 0.02 },
  { key: "accuracy", name: "accuracy", format: percent, better: 1, slack: () => 0.02 },
  { key: "loss", name: "loss", format: figure, better: -1, slack: (loss) => Math.max(0.05 * loss, 0.01) },
];
const cellOf = (summary, after, dataset) =>
  (summary.forgetting ?? []).find((cell) => cell.after === after && cell.dataset === dataset);
const hasWorsened = (measure, from, to) => (from - to) * measure.better > measure.slack(from);
const change = (from, to, format) => [
  format(from) === format(to) ? "stayed at " : `${to > from ? "rose" : "fell"} from ${format(from)} to `,
  strong(format(to)),
];

function stageFinding({ summary, curves }, stage, index) {
  if (!stage.adapter) return null;
  const start = [
    "In stage ",
    strong(stage.name),
    ` (${plural(stage.steps, "update")}${stage.stopped_early ? ", stopped early" : ""}), `,
  ];
  const before = cellOf(summary, summary.stages[index - 1]?.name ?? "base", stage.name),
    after = cellOf(summary, stage.name, stage.name);
  const measures = MEASURES.filter(({ key }) => isNumber(before?.[key]) && isNumber(after?.[key]));
  if (measures.length) {
    const changes = measures.map(({ key, name, format }, at) => [
      at ? " and " : "",
      `${name} `,
      change(before[key], after[key], format),
    ]);
    return [start, changes, ` on ${plural(after.rows, "held-out row")}.`];
  }
  const losses = (curves[stage.name]?.loss.points ?? []).map(([, loss]) => loss),
    tenth = Math.floor(losses.length / 10);
  if (!tenth) return [start, "the mean training loss was ", strong(figure(stage.train_loss)), "."];
  return [
    start,
    "training loss ",
    change(mean(losses.slice(0, tenth)), mean(losses.slice(-tenth)), figure),
    " between the first tenth and the last.",
  ];
}

function forgettingFindings(summary) {
  const last = summary.stages.findLast((stage) => stage.adapter);
  return summary.stages
    .filter((stage) => last && stage !== last)
    .map((stage) => {
      const then = cellOf(summary, stage.name, stage.name),
        now = cellOf(summary, last.name, stage.name);
      const measures = MEASURES.filter(({ key }) => isNumber(then?.[key]) && isNumber(now?.[key]));
      const worse = measures.find((measure) => hasWorsened(measure, then[measure.key], now[measure.key])),
        measure = worse ?? measures[0];
      return (
        measure && [
          `Later training ${worse ? "cost some of" : "kept"} what `,
          strong(stage.name),
          ` had learnt: by the end of ${last.name}, its ${measure.name} `,
          change(then[measure.key], now[measure.key], measure.format),
          ".",
        ]
      );
    });
}

function accuracyFindings(summary) {
  return groupBy(
    summary.validation.filter((row) => isNumber(row.accuracy)),
    (row) => row.split,
  ).map((rows) => {
    const best = rows.reduce((a, b) => (b.accuracy > a.accuracy ? b : a));
    return [
      `On ${best.split} (${plural(best.scored, "labelled row")}), `,
      strong(best.target),
      varies(rows, "precision") && ` in ${best.precision}`,
      rows.length > 1 ? " scores highest, with " : " scores ",
      strong(percent(best.accuracy)),
      ` (95% interval ${range(best.ci95, percent)}). Always giving the commonest label scores ${percent(best.majority_baseline)}.`,
    ];
  });
}

/* A folder goes by its last part, unless another of the sweep's models has the same. */
function modelName(summary, model) {
  const last = (path) => path.slice(path.lastIndexOf("/") + 1);
  const shared = summary.sweep.some(
    (row) => row.model && row.model !== model && last(row.model) === last(model),
  );
  return model.startsWith("/") && !shared ? last(model) : model;
}

function findings(part) {
  const { summary } = part,
    advice = summary.recommendations ?? [];
  const ofSweep = new Set(advice.flatMap((one) => [one.ratios, one.sentence]));
  const commands = summary.sweep.filter((row) => row.workload === "command").length;
  const all = [
    ...summary.stages.map((stage, index) => stageFinding(part, stage, index)),
    ...forgettingFindings(summary),
    ...accuracyFindings(summary),
    ...summary.findings.filter((sentence) => !ofSweep.has(sentence)),
    ...advice.map((one) =>
      one.model ? one.sentence.replace(one.model, () => modelName(summary, one.model)) : one.sentence,
    ),
    commands && `The command ran to its end ${plural(commands, "time")}; its figures are below.`,
  ]
    .filter(Boolean)
    .map((sentence) => el("li", sentence));
  const rest = all.splice(MOST_FINDINGS_SHOWN);
  return [
    all.length > 0 && el("ul", all),
    rest.length > 0 && folded(`${count(rest.length)} more`, el("ul", rest)),
  ];
}

function cautions({ summary, unread }) {
  const lines = [
    ...summary.warnings,
    ...Object.values(unread).map((why) => `Left out of this report: ${why}`),
  ];
  return (
    lines.length > 0 &&
    el(
      "div.notice",
      strong("Warnings"),
      el(
        "ul",
        lines.map((line) => el("li", line)),
      ),
    )
  );
}

function outcome(summary) {
  if (summary.status === "succeeded") return null;
  return el(
    "div.notice.failure",
    el(
      "p",
      strong(summary.status === "failed" ? "This run failed. " : "This run did not finish. "),
      "What follows covers only the jobs that succeeded.",
    ),
    !summary.failures.length && summary.error && el("pre", summary.error),
    summary.failures.slice(0, 5).map((failure) => el("pre", `${failure.job}: ${failure.error}`)),
  );
}
