/* A search: how far each variant got, and which keys mattered. */

const MOST_KEYS_DRAWN = 4;

/* Each variant's held-out loss at its rungs. Those that reached the last are named, the others grey. */
function rungChart(rows) {
  const most = Math.max(...rows.map((row) => row.rungs?.length ?? 0));
  const series = rows.map((row, index) => {
    const leads = row.rungs?.length === most && index < MOST_VARIANTS_DRAWN;
    return {
      name: leads ? row.variant : undefined,
      colour: leads ? index : "soft",
      faint: !leads,
      dots: true,
      points: (row.rungs ?? []).map((rung) => [rung.step, rung.eval_loss]),
    };
  });
  series.sort((a, b) => b.faint - a.faint);
  /* A log scale spans a factor of ten at least, in which close losses would be one line. */
  const [low, high] = extent(series.flatMap(({ points }) => points.map(([, loss]) => loss)).filter(isNumber));
  return lineChart(series, { xTitle: "Update", yTitle: "Held-out loss at each rung", log: high > 10 * low });
}

/* The variants' places, as the keys were judged by them, against one key's value. */
function keyChart(rows, key, placeOf, yTitle) {
  const points = rows
    .map((row) => ({ x: row.grid[key], y: placeOf(row), name: "", colour: 0, hollow: row.stopped_at_step !== null }))
    .filter(({ y }) => isNumber(y));
  if (!points.length || points.some(({ x }) => !isNumber(x) || x < 0)) return null;
  return scatterChart(
    points.map((point) => ({ ...point, low: point.y, high: point.y })),
    { xTitle: key.split(".").at(-1), yTitle },
  );
}

function searchSection({ summary }) {
  if (!summary.search) return null;
  const { halving, importance, best_config: best } = summary.search,
    rows = summary.variants;
  const firstLoss = (row) => (row.rungs[0] ? (row.rungs[0].eval_loss ?? Infinity) : NaN);
  const placeOf = (row) =>
    halving ? row.rungs[0] && 1 + rows.filter((other) => firstLoss(other) < firstLoss(row)).length : row.rank;
  const yTitle = halving ? "Place at the first rung, 1 being best" : "Rank";
  const bestValues = ({ best_from: from, best_to: to }) =>
    from !== null && unique([asText(from), asText(to)]).join(" to ");
  return [
    best && note(`${best} is the best variant's config, for a run of its own.`),
    halving && [
      el("p", `One in ${halving.factor} went on from each of ${plural(halving.rungs, "rung")} of `, strong(halving.stage), "."),
      rungChart(rows),
    ],
    el("h3", "Which keys mattered"),
    note(
      "The share of the variants' order that a key's value explains alone. ",
      halving && "It is taken at the first rung, which all reached; hollow dots were stopped.",
    ),
    table(importance, [
      ["Key", (row) => row.key, ""],
      ["Explains", (row) => percent(row.share)],
      ["p", (row) => figure(row.p)],
      ["Best", bestValues, ""],
    ]),
    importance.slice(0, MOST_KEYS_DRAWN).map(({ key }) => keyChart(rows, key, placeOf, yTitle)),
  ];
}
