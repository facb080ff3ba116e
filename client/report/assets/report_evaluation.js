/* `evaluation`: targets by tasks, their paired differences, and the rows that flipped. */

const MOST_CLASSIFIERS_OPEN = 1;
const isShare = (metric) => /^(acc|acc_norm|acc_bytes|acc_mutual_info|exact_match)(,|$)/.test(metric);
const fourFigures = numeric((value) => (Math.abs(value) < 1000 ? value.toPrecision(4) : figure(value)));
const withSign = (format) => numeric((value) => (value < 0 ? "−" : "+") + format(Math.abs(value)));
const points = withSign((share) => (100 * share).toFixed(1));
const targetName = (rows, row) => row.target + (varies(rows, "precision") ? ` (${row.precision})` : "");

function withInterval(metric, value, ends, mark = (text) => text) {
  const format = isShare(metric) ? percent : fourFigures;
  return isNumber(value) && [mark(format(value)), el("small", range(ends, format))];
}

function scoreTable(entries, tasks) {
  const columnOf = (entry) => JSON.stringify([entry.target, entry.precision]);
  const columns = groupBy(entries, columnOf);
  const rows = tasks.flatMap((own) => Object.keys(own[0].metrics).map((metric) => ({ own, metric })));
  const cell = (column, { own, metric }) => {
    const entry = own.find((one) => columnOf(one) === columnOf(column[0])),
      sign = own[0].lower_is_better.includes(metric) ? -1 : 1;
    if (!entry) return null;
    /* A metric that is undefined is null, which would count as 0. */
    const merits = own.flatMap((one) => (isNumber(one.metrics[metric]) ? sign * one.metrics[metric] : [])),
      merit = sign * entry.metrics[metric];
    const best = merit === Math.max(...merits) && merit > Math.min(...merits);
    const remarks = [
      entry.cut > 0 && `${count(entry.cut)} cut`,
      entry.seen_in_training > 0 && `${count(entry.seen_in_training)} trained on`,
    ].filter(Boolean);
    return [
      withInterval(metric, entry.metrics[metric], entry.ci95[metric], best ? strong : undefined) || "–",
      remarks.length > 0 && el("small.warn", remarks.join("; ")),
    ];
  };
  return table(rows, [
    ["Task", ({ own }) => own[0].task, "short"],
    ["Rows", ({ own }) => count(own[0].scored)],
    ["Metric", ({ metric }) => metric, "short"],
    ...columns.map((column) => [targetName(entries, column[0]), (row) => cell(column, row)]),
  ]);
}

const pairName = (entries, { a, b }) => `${targetName(entries, a)} → ${targetName(entries, b)}`;

function differenceTable(entries, comparisons) {
  const change = (one) => {
    const format = isShare(one.metric) ? points : withSign(figure),
      text = format(one.difference);
    const tone = one.regression ? "strong.bad" : "strong.good";
    return text && [one.significant ? el(tone, text) : text, el("small", range(one.ci95, format))];
  };
  const textOf = (one) => `${one.task} ${one.metric} ${pairName(entries, one)}`;
  return paged(comparisons, { noun: "comparison", size: 25, textOf }, (page) =>
    table(page, [
      ["Task", (one) => [one.task, el("small", one.metric)], "short"],
      ["From → to", (one) => pairName(entries, one), "prose"],
      ["Change", change],
      ["Turned right", (one) => count(one.gained)],
      ["Turned wrong", (one) => count(one.lost)],
      ["p", (one) => figure(one.p)],
      ["Verdict", (one) => (one.regression ? "worse" : one.significant ? "better" : "within the noise"), "short"],
    ]),
  );
}

function flipTable(entries, one) {
  const answer = (value) => (value === null ? null : asText(value));
  return [
    note(`${count(one.gained)} turned right and ${count(one.lost)} wrong; ${one.flipped} lists them all.`),
    table(
      one.examples,
      [
        ["Row", (row) => row.index],
        ["Turned", (row) => (row.gained ? el("span.good", "right") : el("span.bad", "wrong")), "short"],
        ["Text", (row) => [row.text, row.text_pair && el("small", row.text_pair)], "verbatim"],
        ["Label", (row) => answer(row.label), "verbatim"],
        [targetName(entries, one.a), (row) => answer(row.a), "verbatim"],
        [targetName(entries, one.b), (row) => answer(row.b), "verbatim"],
      ],
      { kind: "stacks" },
    ),
  ];
}

function flipSection(entries, comparisons) {
  const flips = comparisons.filter((one) => one.examples?.length).sort((a, b) => b.main - a.main);
  const title = (one) => `${one.task}: ${pairName(entries, one)}`;
  return (
    flips.length > 0 && [
      el("h3", "Rows that flipped"),
      paged(flips, { noun: "list", size: 10, textOf: title }, (page) =>
        page.map((one) =>
          folded(title(one), { open: one === flips[0] && "", "data-screen-only": "" }, flipTable(entries, one)),
        ),
      ),
    ]
  );
}

function evaluationSection({ summary }) {
  const entries = summary.evaluation,
    comparisons = summary.evaluation_comparisons ?? [];
  if (!entries.length) return null;
  const members = new Set(entries.flatMap((entry) => entry.tasks ?? []));
  const tasks = groupBy(entries, (entry) => entry.task);
  const [inGroups, others] = [true, false].map((is) => tasks.filter(([one]) => members.has(one.task) === is));
  const [main, rest] = [true, false].map((is) => comparisons.filter((one) => one.main === is));
  const classifiers = entries.filter((entry) => entry.classes),
    unscored = entries.filter((entry) => entry.scored === 0);
  return [
    note("Each score has its 95% interval below it. Bold is the best of its line."),
    scoreTable(entries, others),
    inGroups.length > 0 && folded(`The groups' ${plural(inGroups.length, "task")}`, scoreTable(entries, inGroups)),
    unscored.map((entry) => note(`${entry.task} has no labels; the predictions are in ${entry.samples}.`)),
    main.length > 0 && [
      el("h3", "Differences on the same rows"),
      note("A share changes by points. A verdict needs p below 0.05, whatever the number of comparisons."),
      differenceTable(entries, main),
    ],
    rest.length > 0 && folded("The other comparisons", { "data-screen-only": "" }, differenceTable(entries, rest)),
    flipSection(entries, comparisons),
    classifiers.map((entry) => {
      const title = `${targetName(entries, entry)} on ${entry.task}, by label`,
        details = classifierDetails(entry.classes);
      return classifiers.length > MOST_CLASSIFIERS_OPEN ? folded(title, details) : [el("h3", title), details];
    }),
  ];
}
