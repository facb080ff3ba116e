/* The findings: the summary's sentences, its warnings and any failure. */

const MOST_FINDINGS_SHOWN = 8;
const strong = (text) => el("strong", text);

/* A folder goes by its last part, unless another of the sweep's models has the same. */
function modelName(summary, model) {
  const last = (path) => path.slice(path.lastIndexOf("/") + 1);
  const shared = summary.sweep.some(
    (row) => row.model && row.model !== model && last(row.model) === last(model),
  );
  return model.startsWith("/") && !shared ? last(model) : model;
}

function findings({ summary }) {
  const advice = summary.recommendations ?? [];
  const ofSweep = new Set(advice.flatMap((one) => [one.ratios, one.sentence]));
  const all = [
    ...summary.findings.filter((sentence) => !ofSweep.has(sentence)),
    ...advice.map((one) =>
      one.model ? one.sentence.replace(one.model, () => modelName(summary, one.model)) : one.sentence,
    ),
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
