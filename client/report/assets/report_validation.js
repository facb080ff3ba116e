/* MNLI: accuracies, differences, confusion matrices and genres. */

const MOST_MATRICES_OPEN = 6;

function accuracyTable(rows) {
  return table(rows, [
    [
      "Target",
      (row) => [
        targetName(rows, row),
        el("small", `by ${row.scoring}`, row.truncated > 0 && `; ${plural(row.truncated, "row")} cut`),
      ],
      "short",
    ],
    [
      "Accuracy",
      (row) =>
        isNumber(row.accuracy) && [strong(percent(row.accuracy)), el("small", range(row.ci95, percent))],
    ],
    [
      intervalScale(),
      (row, index) => intervalBar(row.accuracy, row.ci95, row.majority_baseline, index),
      "bar",
    ],
    ["Macro F1", (row) => numeric((f1) => f1.toFixed(3))(row.macro_f1)],
    ["Loss", (row) => figure(row.loss)],
    ["Calibration error", (row) => figure(row.calibration_error)],
    ["GLUE submission", (row) => row.glue_submission, "verbatim"],
  ]);
}

function comparisonTable(rows, comparisons) {
  return (
    comparisons.length > 0 && [
      el("h4", "Differences on the same rows"),
      table(comparisons, [
        ["From → to", ({ a, b }) => `${targetName(rows, a)} → ${targetName(rows, b)}`, "prose"],
        [
          "Points",
          (one) => [
            one.significant
              ? el(one.difference > 0 ? "strong.good" : "strong.bad", points(one.difference))
              : points(one.difference),
            el("small", range(one.ci95, points)),
          ],
        ],
        ["Turned right", (one) => count(one.gained)],
        ["Turned wrong", (one) => count(one.lost)],
        ["McNemar's p", (one) => figure(one.mcnemar_p)],
        ["Verdict", (one) => (one.significant ? "beyond the noise" : "within the noise"), "short"],
      ]),
    ]
  );
}

function confusionMatrices(rows) {
  const body = [
    note(
      "Confusion matrices: a row for each true label and a column for each prediction, shaded by share of the row.",
    ),
    el(
      "div.cards",
      rows.map((row) => el("div", el("h4", targetName(rows, row)), confusionMatrix(row))),
    ),
  ];
  return rows.length > MOST_MATRICES_OPEN ? folded("Confusion matrices", body) : body;
}

function genreTable(rows) {
  const genres = unique(rows.flatMap((row) => Object.keys(row.by_genre ?? {}))).sort();
  const cell = (one) =>
    isNumber(one?.accuracy) && [percent(one.accuracy), el("small", range(one.ci95, percent))];
  return (
    genres.length > 0 && [
      el("h4", "Accuracy by genre"),
      table(genres, [
        ["Genre", (genre) => genre, ""],
        ["Rows", (genre) => count(rows[0].by_genre?.[genre]?.scored)],
        ...rows.map((row) => [targetName(rows, row), (genre) => cell(row.by_genre?.[genre])]),
      ]),
    ]
  );
}

function confidentErrors(rows) {
  const wrong = rows.filter((row) => row.confident_errors?.length);
  return (
    wrong.length > 0 &&
    folded(
      "The most confident mistakes",
      { "data-screen-only": "" },
      wrong.map((row) => [el("h4", targetName(rows, row)), mistakeTable(row)]),
    )
  );
}

function validationSection({ summary }) {
  const splits = groupBy(summary.validation, (row) => row.split).map((rows) => {
    const [first] = rows,
      scored = rows.filter((row) => isNumber(row.accuracy));
    return [
      el("h3", `Split: ${first.split}`),
      note(
        plural(first.rows, "row"),
        first.unlabelled > 0 && `, ${count(first.unlabelled)} of them without a label`,
        ". ",
        scored.length > 0 &&
          `Intervals are 95%. The dashed line is the ${percent(first.majority_baseline)} that always answering “${first.majority_label}” scores.`,
      ),
      accuracyTable(rows),
      scored.length > 0 && [
        confusionMatrices(scored),
        genreTable(scored),
        comparisonTable(
          rows,
          (summary.comparisons ?? []).filter((one) => one.split === first.split),
        ),
        confidentErrors(scored),
      ],
    ];
  });
  return splits.length > 0 && splits;
}
