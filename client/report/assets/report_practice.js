/* Stages with `sampling`: the replies that were written, and the share that was kept. */

function practiceSamples({ name, sampling }) {
  const verdict = (one) => one.correct !== undefined && (one.correct ? el("span.good", "right") : el("span.bad", "wrong"));
  const byCorrect = (sampling.prompts_by_correct ?? []).map((prompts, correct) => [correct, prompts]);
  return folded(
    `The replies for ${name}`,
    note(`All are in ${sampling.file}.`),
    table(
      sampling.samples,
      [
        ["Prompt", (one) => one.prompt, "verbatim"],
        ["Reply", (one) => one.reply, "verbatim"],
        ["Expected", (one) => one.expected, "verbatim"],
        ["Verdict", verdict, "short"],
        ["Kept", (one) => (one.kept ? "yes" : "no"), "short"],
      ],
      { kind: "stacks" },
    ),
    lineChart([{ points: byCorrect, colour: 0, dots: true }], {
      xTitle: "Right replies to a prompt",
      yTitle: "Prompts",
      zero: true,
      height: 180,
    }),
  );
}

function practiceSection({ summary }) {
  const stages = summary.stages.filter((stage) => stage.sampling);
  const ofReplies = (key) => (stage) =>
    isNumber(stage.sampling[key]) && [
      count(stage.sampling[key]),
      el("small", percent(stage.sampling[key] / stage.sampling.replies)),
    ];
  return (
    stages.length > 0 && [
      table(stages, [
        ["Stage", (stage) => [stage.name, el("small", `keeps ${stage.sampling.keep}`)], "short"],
        ["Written by", (stage) => stage.sampling.from, "prose"],
        ["Prompts", (stage) => count(stage.sampling.prompts)],
        ["Replies", (stage) => count(stage.sampling.replies)],
        ["Right", ofReplies("correct")],
        ["Cut", ofReplies("cut")],
        ["Kept", ofReplies("kept")],
        ["Prompts with any kept", (stage) => count(stage.sampling.prompts_kept)],
        ["Replayed", (stage) => count(stage.sampling.replayed || null)],
      ]),
      stages.map(practiceSamples),
    ]
  );
}
