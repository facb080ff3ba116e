/* The page: a run's sections in order. A grid's starts with its ranking, and then shows one variant at a time. */

const report = JSON.parse(document.getElementById("data").textContent);
const MOST_VARIANTS_DRAWN = 8;

function rankingSection({ summary }, variants) {
  const rows = summary.variants ?? [],
    keys = unique(rows.flatMap((row) => Object.keys(row.grid ?? {})));
  const curves = variants.slice(0, MOST_VARIANTS_DRAWN).map((part, index) => ({
    name: part.summary.variant,
    colour: index,
    points: stageSpans(part).flatMap((span) => smooth(shifted(span, span.curves.loss.points))),
  }));
  const fine = numeric((loss) => loss.toPrecision(5));
  const lastWords = (key) => key.split(".").at(-1),
    shortKeys = unique(keys.map(lastWords)).length === keys.length;
  return (
    rows.length > 0 && [
      note(
        summary.ranked_by && `Best first, by ${summary.ranked_by.replaceAll("_", " ")}. `,
        "Each variant has a folder of its own, with its own report.",
      ),
      table(
        rows,
        [
          ["Rank", (row) => row.rank, "short"],
          ["Variant", (row) => row.variant, ""],
          ...keys.map((key) => [
            el("span", { title: key }, shortKeys ? lastWords(key) : key),
            (row) => asText(row.grid?.[key]),
            "",
          ]),
          ["trained_accuracy", "common_eval_loss", variants[0]?.summary.rank_by].includes(summary.ranked_by) && [
            summary.ranked_by,
            (row) => {
              const metric = summary.ranked_by.replace("trained_accuracy", "acc").split("/").at(-1);
              return withInterval(metric, row[summary.ranked_by], row.ranked_ci95);
            },
          ],
          ["Stopped at", (row) => count(row.stopped_at_step)],
          ["Validation accuracy", (row) => percent(row.validation_accuracy)],
          ["Exact match", (row) => percent(row.exact_match)],
          ["Evaluation accuracy", (row) => percent(row.eval_accuracy)],
          ["Evaluation loss", (row) => fine(row.eval_loss)],
          ["Training loss", (row) => fine(row.train_loss)],
        ],
        { rowKind: (row) => (row.rank === 1 ? "chosen" : "") },
      ),
      lineChart(curves, {
        xTitle: "Update",
        yTitle:
          "Training loss, smoothed" + (rows.length > curves.length ? `, of the best ${curves.length}` : ""),
      }),
    ]
  );
}

function variantSection(variants, shown) {
  const picker = el(
    "select",
    { "aria-label": "Variant" },
    variants.map((part) => el("option", { selected: part === shown && "" }, part.summary.variant)),
  );
  picker.addEventListener("change", () => {
    render(variants[picker.selectedIndex]);
    document.querySelector("select").focus({ preventScroll: true });
  });
  return [
    el("p", "The sections below describe ", strong(shown.summary.variant), ". ", picker),
    findings(shown),
    cautions(shown),
  ];
}

function heading({ summary }, shown, timeline) {
  const facts = [
    shown.summary.base_model,
    timeline && moment(timeline.submitted_unix_ms),
    timeline?.ended_unix_ms &&
      `took ${duration((timeline.ended_unix_ms - timeline.submitted_unix_ms) / 1000)}`,
    describeJobs(summary.jobs),
  ];
  return [
    el("header", el("h1", summary.name, summary.variant && ` / ${summary.variant}`), badge(summary.status)),
    note(facts.filter(Boolean).join(" · ")),
  ];
}

/* A summary that was edited, or written by an older version, costs its section and not the page. */
function guarded(make) {
  try {
    return make();
  } catch (error) {
    console.error(error);
    return el("p.notice.failure", `This part could not be drawn from summary.json: ${error.message}`);
  }
}

function render(shown) {
  const { run, timeline } = report,
    variants = report.variants ?? [];
  const sections = [
    ["Findings", () => [outcome(run.summary), findings(run), cautions(run)]],
    ["Grid", () => rankingSection(run, variants)],
    ["Search", () => searchSection(run)],
    ["Variant", () => shown !== run && variantSection(variants, shown)],
    ["Speed and quality", () => sweepSection(shown)],
    ["Commands", () => commandSection(shown)],
    ["Training", () => trainingSection(shown)],
    ["Practice", () => practiceSection(shown)],
    ["Evaluation", () => evaluationSection(shown)],
    ["Validation", () => validationSection(shown)],
    ["Timeline", () => timelineSection(run.summary, timeline)],
    ["Repeating it", () => repeatSection(run)],
  ]
    .map(([title, make]) => ({
      title,
      id: title.toLowerCase().replaceAll(" ", "-"),
      body: el("div", guarded(make)),
    }))
    .filter(({ body }) => body.hasChildNodes());
  document.querySelector("main").replaceWith(
    el(
      "main",
      guarded(() => heading(run, shown, timeline)),
      el(
        "nav",
        sections.map(({ title, id }) => el("a", { href: "#" + id }, title)),
      ),
      sections.map(({ title, id, body }) => el("section", { id }, el("h2", title), body)),
    ),
  );
  drawCharts();
}

/* Paper has no way to unfold anything. Charts are drawn before the page is laid out for it, so narrow it first. */
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open], [data-screen-only])")];
  for (const details of unfolded) details.open = true;
  document.querySelector("main").classList.add("paper");
  drawCharts();
});
addEventListener("afterprint", () => {
  for (const details of unfolded) details.open = false;
  document.querySelector("main").classList.remove("paper");
  drawCharts();
});

for (const { summary } of [report.run, ...(report.variants ?? [])]) {
  for (const key of ["sweep", "stages", "validation", "evaluation", "findings", "warnings", "failures"])
    summary[key] ??= [];
}
render(report.variants?.[0] ?? report.run);
