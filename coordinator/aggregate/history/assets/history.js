/* The history page: the shifts, a plot of each figure, and the runs. */

const data = JSON.parse(document.getElementById("data").textContent),
  { runs, series, regressions } = data;
const VERDICT_TONES = { regression: "bad", improvement: "good", change: "warn" };
const describe = (one) => [one.figure, one.subject, one.machine].filter(Boolean).join(" · ");
const signed = numeric((share) => (share > 0 ? "+" : "") + percent(share));
const precise = numeric((value) => {
  const size = Math.abs(value);
  return size >= 1e15 ? value.toExponential(3) : size >= 1000 ? count(value) : String(Number(value.toPrecision(4)));
});

function plotSeries(one) {
  /* Long labels would leave no room for the plot. */
  const size = Math.abs(one.latest),
    power = size >= 1e6 || (size > 0 && size < 1e-4) ? 3 * Math.floor(Math.log10(size) / 3) : 0;
  const title = one.figure + (power ? ` / 1e${power}` : "") + (one.better ? ` (${one.better} is better)` : "");
  const points = one.values.flatMap((value, index) => (isNumber(value) ? [[index + 1, value / 10 ** power]] : []));
  const [low, high] = extent(points.map(([, value]) => value));
  /* A series that hardly moves must not look wild. */
  const margin = Math.max(0, (Math.abs(high) || 1) * 0.05 - (high - low) / 2);
  return chart(`${describe(one)}, by run`, (width) => {
    const height = 170;
    const xAxis = linearAxis([0.5, runs.length + 0.5], width / 60, { whole: true });
    const yAxis = linearAxis([low - margin, high + margin], 3, { round: true });
    const plot = frame(width, height, xAxis, yAxis, "Run", title);
    const level = (from, to, value) => {
      const y = plot.y(value / 10 ** power);
      return svg("line.mark", { x1: plot.x(from + 0.5), x2: plot.x(to + 0.5), y1: y, y2: y });
    };
    const shifts = one.shifts.map((shift, at) => [
      at === 0 && level(0, shift.index, shift.before),
      level(shift.index, one.shifts[at + 1]?.index ?? runs.length, shift.after),
      svg(
        "line.line",
        colour(VERDICT_TONES[shift.verdict]),
        { x1: plot.x(shift.index + 0.5), x2: plot.x(shift.index + 0.5), y1: plot.top, y2: plot.bottom },
        svg("title", `${shift.verdict} at ${shift.label}`),
      ),
    ]);
    const dots = points.map(([run, value]) =>
      svg(
        "circle.dot",
        { cx: plot.x(run), cy: plot.y(value), r: runs.length > 100 ? 1 : 2 },
        svg("title", `${runs[run - 1].label}: ${precise(one.values[run - 1])}`),
      ),
    );
    return {
      height,
      parts: [plot.parts, shifts, drawSeries({ points, colour: 0, faint: true }, plot), svg("g", colour(0), dots)],
    };
  });
}

function seriesCard(one) {
  const shift = one.shifts.at(-1);
  return el(
    "div",
    el("h4", one.subject),
    note(
      [one.machine, `latest ${precise(one.latest)}`].filter(Boolean).join(" · "),
      shift && [" · ", el(`span.${VERDICT_TONES[shift.verdict]}`, `${signed(shift.change) ?? "moved"} at ${shift.label}`)],
    ),
    plotSeries(one),
  );
}

function shiftsSection() {
  const shifts = series
    .flatMap((one) => one.shifts.map((shift) => ({ one, ...shift })))
    .sort((a, b) => b.index - a.index);
  if (!shifts.length)
    return el("p", "No figure has shifted beyond its noise.");
  return paged(shifts, { noun: "shift", size: 20, textOf: (shift) => `${describe(shift.one)} ${shift.label} ${shift.verdict}` }, (shown) =>
    table(shown, [
      ["At", (shift) => shift.label, "prose"],
      ["Figure", (shift) => [shift.one.figure, el("small", shift.one.subject)], "prose"],
      ["Machine", (shift) => shift.one.machine, ""],
      ["Before", (shift) => precise(shift.before)],
      ["After", (shift) => precise(shift.after)],
      ["Change", (shift) => signed(shift.change)],
      ["Verdict", (shift) => el(`span.${VERDICT_TONES[shift.verdict]}`, shift.verdict), "short"],
    ]),
  );
}

function plotsSection() {
  const weight = (one) => 2 * one.regression + (one.shifts.length > 0);
  const ordered = [...series].sort((a, b) => weight(b) - weight(a));
  return [
    note("Figures that shifted come first. A dashed line is the median of a level stretch. Point at a dot for its run."),
    paged(ordered, { noun: "figure", size: 24, textOf: describe }, (shown) => el("div.cards", shown.map(seriesCard))),
  ];
}

function runsSection() {
  const numbered = runs.map((run, index) => ({ ...run, number: index + 1 })).reverse();
  return paged(numbered, { noun: "run", size: 30, textOf: (run) => `${run.label} ${run.git?.commit ?? ""}` }, (shown) =>
    table(shown, [
      ["Run", (run) => run.number, "short"],
      ["Name", (run) => run.label, "prose"],
      ["Submitted", (run) => moment(run.submitted_unix_ms), "short"],
      ["Commit", (run) => run.git?.commit, "verbatim.hash"],
      ["Status", (run) => badge(run.status), "short"],
    ]),
  );
}

/* Only a coordinator's page has others to link. */
function experimentLinks() {
  const token = new URLSearchParams(location.search).get("token") ?? "";
  const link = (name) => el("a", { href: `history?${new URLSearchParams({ name, token })}` }, name);
  return data.experiments?.length > 1 && el("nav", data.experiments.map(link));
}

const sections = [
  ["Shifts", shiftsSection()],
  ["Plots", plotsSection()],
  ["Runs", runsSection()],
  ["Experiments", experimentLinks()],
].filter(([, body]) => body);
document.querySelector("main").append(
  el(
    "header",
    el("h1", `History of ${data.name}`),
    el(regressions ? "span.badge.bad" : "span.badge.good", regressions ? plural(regressions, "regression") : "no regression"),
  ),
  note(`${plural(series.length, "figure")} over ${plural(runs.length, "run")}, up to ${runs.at(-1).label}`),
  el("nav", sections.map(([title]) => el("a", { href: "#" + title.toLowerCase() }, title))),
  ...sections.map(([title, body]) => el("section", { id: title.toLowerCase() }, el("h2", title), body)),
);
drawCharts();
