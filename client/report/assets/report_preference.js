/* The rewards of DPO stages. */

function rewardCharts({ name, curves }) {
  const series = (key, label, colour) => [
    { points: curves[key].points, colour, faint: true },
    { points: smooth(curves[key].points), colour, name: label },
    { points: curves[`eval_${key}`]?.points ?? [], colour, dots: true, hollow: true },
  ];
  const options = { xTitle: `Update of ${name}`, height: 200 };
  return el(
    "div.cards",
    lineChart([...series("reward_chosen", "chosen", 0), ...series("reward_rejected", "rejected", 1)], {
      ...options,
      yTitle: "Reward",
    }),
    lineChart(series("reward_margin", "margin", 2), { ...options, yTitle: "Margin", legend: false }),
    lineChart(series("reward_accuracy", "accuracy", 3), { ...options, yTitle: "Accuracy", legend: false }),
  );
}

function preferenceSection(spans) {
  const own = spans.filter((span) => span.curves.reward_margin),
    rows = own.flatMap(({ stage }) =>
      [
        { stage, pairs: "last tenth of training", metrics: stage.train_metrics },
        { stage, pairs: "held out", metrics: stage.eval_metrics, intervals: stage.eval_ci95 },
      ].filter((row) => row.metrics),
    );
  const cell = (key, format) => (row) => [
    format(row.metrics[key]),
    row.intervals?.[key] && el("small", row.intervals[key].map((end) => format(end)).join(" to ")),
  ];
  return (
    own.length > 0 && [
      el("h3", "Preferences"),
      note(
        "A reply's reward is beta times what its log-likelihood has gained on the reference's. The margin is the chosen reply's reward less the rejected one's, and accuracy the share of pairs in which it is above 0. Ranges are 95% intervals, and rings are held-out pairs.",
      ),
      table(rows, [
        ["Stage", ({ stage }) => [stage.name, el("small", `beta ${stage.beta}`)], "short"],
        ["Pairs", (row) => row.pairs, "short"],
        ["Chosen reward", cell("reward_chosen", figure)],
        ["Rejected reward", cell("reward_rejected", figure)],
        ["Margin", cell("reward_margin", figure)],
        ["Accuracy", cell("acc", percent)],
      ]),
      own.map(rewardCharts),
    ]
  );
}
