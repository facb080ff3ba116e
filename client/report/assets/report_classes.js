/* A classifier's figures, for any number of labels. `classes` is the summary's object of that name. */

const MOST_LABELS_IN_TABLE = 8;
const decimals = numeric((value) => value.toFixed(3));

/* In the order of the matrix. An object puts keys that look like numbers first, so it is no guide by itself. */
const labelsOf = (classes) => classes.labels ?? Object.keys(classes.by_class ?? {});
const sumOf = (counts) => counts.reduce((sum, value) => sum + value, 0);
const shade = (label, prediction) => (prediction === label ? "c0" : "c1");

/* Where shortening would make two headings alike, the labels are numbered instead. */
function confusionMatrix(classes) {
  const labels = labelsOf(classes),
    headings = labels.map((name) => shorten(name, 60)),
    numbered = unique(headings).length < labels.length;
  return el(
    "div.scroll",
    el(
      "table.matrix",
      el(
        "tr",
        el("th"),
        labels.map((name, at) => el("th", { scope: "col", title: visible(name) }, numbered ? at + 1 : headings[at])),
      ),
      classes.confusion.map((counts, label) =>
        el(
          "tr",
          el("th", { scope: "row" }, numbered && `${label + 1}. `, labels[label]),
          counts.map((value, prediction) =>
            el(
              "td.heat",
              {
                style: `--share: ${Number(value) / (sumOf(counts) || 1)}; --colour: var(--${shade(label, prediction)})`,
              },
              count(value),
            ),
          ),
        ),
      ),
    ),
  );
}

/* The same for many labels, without the counts. A square names its two labels when it is pointed at. */
function confusionMap(classes) {
  const labels = labelsOf(classes);
  return chart("Confusion matrix", (width) => {
    const side = Math.min(width, 420),
      size = side / labels.length;
    const square = (value, label, prediction, share) =>
      svg(
        "rect.block",
        { x: prediction * size, y: label * size, width: size, height: size, opacity: 0.3 + 0.7 * share },
        colour(shade(label, prediction)),
        svg("title", `${labels[label]} → ${labels[prediction]}: ${plural(value, "row")}`),
      );
    return {
      height: side,
      parts: [
        svg("rect.axis", { width: side, height: side, fill: "none" }),
        classes.confusion.map((counts, label) =>
          counts.map((value, prediction) => value > 0 && square(value, label, prediction, value / sumOf(counts))),
        ),
      ],
    };
  });
}

function calibrationChart({ calibration }) {
  const points = (calibration ?? []).map((bin) => [100 * bin.confidence, 100 * bin.accuracy]);
  const diagonal = [0, 100].map((end) => [end, end]);
  return (
    points.length > 0 &&
    lineChart(
      [
        { points: diagonal, colour: "ink", faint: true },
        { points, colour: 0, dots: true },
      ],
      { xTitle: "Confidence, %", yTitle: "Right, %", zero: true, height: 240 },
    )
  );
}

function labelTable(classes) {
  const rows = Object.entries(classes.by_class)
    .filter(([, own]) => own.support > 0)
    .sort(([, a], [, b]) => a.f1 - b.f1);
  return paged(rows, { noun: "label", size: 10, textOf: ([name]) => name }, (page) =>
    table(page, [
      ["Label, weakest first", ([name]) => name, "prose"],
      ["Rows", ([, own]) => count(own.support)],
      ["Precision", ([, own]) => decimals(own.precision)],
      ["Recall", ([, own]) => decimals(own.recall)],
      ["F1", ([, own]) => decimals(own.f1)],
    ]),
  );
}

const mistakeTable = (classes) =>
  table(
    classes.confident_errors,
    [
      ["Row", (one) => one.index],
      ["Text", (one) => one.text, "prose"],
      ["Second text", (one) => one.text_pair || null, "prose"],
      ["Premise", (one) => one.premise, "prose"],
      ["Hypothesis", (one) => one.hypothesis, "prose"],
      ["Label", (one) => one.label, "prose"],
      ["Predicted", (one) => `${one.prediction}, ${percent(one.confidence)}`, "prose"],
    ],
    { kind: "stacks" },
  );

function classifierDetails(classes) {
  if (!classes?.by_class) return null;
  const many = labelsOf(classes).length > MOST_LABELS_IN_TABLE;
  const calibration = calibrationChart(classes);
  return [
    isNumber(classes.majority_baseline) &&
      note(`Always answering “${classes.majority_label}” scores ${percent(classes.majority_baseline)}.`),
    labelTable(classes),
    many &&
      classes.confusions?.length > 0 &&
      table(classes.confusions.slice(0, 10), [
        ["Label", (one) => one.label, "prose"],
        ["Most often taken for", (one) => one.prediction, "prose"],
        ["Rows", (one) => count(one.rows)],
      ]),
    el(
      "div.cards",
      classes.confusion &&
        el(
          "div",
          note(
            "A row for each true label, and a column for each prediction.",
            many && " Point at a square for its labels.",
          ),
          many ? confusionMap(classes) : confusionMatrix(classes),
        ),
      calibration && el("div", note("Calibration: below the diagonal, it is too sure."), calibration),
    ),
    classes.confident_errors?.length > 0 &&
      folded("The most confident mistakes", { "data-screen-only": "" }, mistakeTable(classes)),
  ];
}

/* Each stage that has a head, on its own eval_dataset. */
const stageClassifiers = (summary) =>
  (summary.forgetting ?? [])
    .filter((cell) => cell.after === cell.dataset && (cell.classes || isNumber(cell.metrics?.rmse)))
    .map((cell) => [
      el("h3", `${cell.after} on its eval_dataset`),
      table(
        [cell],
        Object.entries(cell.metrics).map(([name, value]) => [
          name,
          () => withInterval(name, value, cell.ci95[name]),
        ]),
      ),
      classifierDetails(cell.classes),
    ]);
