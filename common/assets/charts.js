/* Charts, as SVG that is drawn for the width it has, so that its text is the same size on any screen. */

const CHARACTER_PX = 6.6;
const shorten = (text, px) =>
  text.length * CHARACTER_PX <= px ? text : text.slice(0, Math.max(0, px / CHARACTER_PX - 1)) + "…";

/* `draw` takes a width and returns {height, parts}. Nothing shows until drawCharts. */
function chart(description, draw, legend = []) {
  const box = el("div.chart", { role: "img", "aria-label": description });
  box.draw = draw;
  return el(
    "figure",
    box,
    legend.length > 1 &&
      el(
        "div.legend",
        legend.map((entry) => el("span", el("i", colour(entry.colour)), entry.name)),
      ),
  );
}

function drawCharts() {
  for (const box of document.querySelectorAll(".chart")) {
    const width = box.clientWidth;
    if (!width || width === box.drawnWidth) continue;
    const { height, parts } = box.draw(width);
    box.drawnWidth = width;
    box.replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}` }, parts));
  }
}
addEventListener("resize", drawCharts);
addEventListener("toggle", drawCharts, true);

const tickText = (value) =>
  (value !== 0 && Math.abs(value) < 1e-3) || Math.abs(value) >= HUGE
    ? Number(value.toPrecision(3)).toExponential()
    : value.toLocaleString("en-GB", { maximumSignificantDigits: 6 });

/* An axis: its ticks, and `at`, which places a value from 0 to 1. With `round`, it ends on ticks. */
function linearAxis([low, high], wanted, { round = false, whole = false, format = tickText } = {}) {
  if (!(high > low)) high = low + (Math.abs(low) || 1);
  const rough = (high - low) / Math.max(1, wanted),
    power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole ? 1 : 0, power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10));
  if (round) [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
  const ticks = [];
  for (let index = Math.ceil(low / step - 1e-9); index <= high / step + 1e-9 && ticks.length < 50; index++)
    ticks.push(index * step + 0);
  return { ticks, format, at: (value) => (value - low) / (high - low) };
}

/* With `zero`, 0 gets a place of its own before the first power of ten. */
function logAxis(values, wanted, { zero = false } = {}) {
  const positive = values.filter((value) => value > 0);
  const [least, most] = positive.length ? extent(positive) : [1e-3, 1e-2];
  const low = Math.floor(Math.log10(least)),
    high = Math.max(low + 1, Math.ceil(Math.log10(most)));
  const step = Math.ceil((high - low) / Math.max(1, wanted)),
    start = zero ? 0.24 : 0,
    ticks = zero ? [0] : [];
  for (let power = high; power >= low; power -= step) ticks.push(10 ** power);
  return {
    ticks,
    format: tickText,
    at: (value) => (value > 0 ? start + ((1 - start) * (Math.log10(value) - low)) / (high - low) : start / 5),
  };
}

/* Grid, ticks and titles. Returns them with `x` and `y`, which turn values into pixels. */
function frame(width, height, xAxis, yAxis, xTitle, yTitle) {
  const left = 10 + CHARACTER_PX * Math.max(3, ...yAxis.ticks.map((tick) => yAxis.format(tick).length));
  const right = width - 14,
    top = 26,
    bottom = height - 40;
  const x = (value) => +(left + xAxis.at(value) * (right - left)).toFixed(1);
  const y = (value) => +(bottom - yAxis.at(value) * (bottom - top)).toFixed(1);
  const parts = [
    yAxis.ticks.map((tick) => [
      svg("line.grid", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, yAxis.format(tick)),
    ]),
    xAxis.ticks.map((tick) => [
      svg("line.axis", { x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: x(tick), y: bottom + 17, "text-anchor": "middle" }, xAxis.format(tick)),
    ]),
    svg("line.axis", { x1: left, x2: right, y1: bottom, y2: bottom }),
    svg("text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, xTitle),
    svg("text", { x: 0, y: 12 }, yTitle),
  ];
  return { parts, x, y, left, right, top, bottom };
}

function drawSeries(series, plot) {
  const points = series.points.map(([x, y]) => `${plot.x(x)},${plot.y(y)}`).join(" ");
  const dotted = series.dots || series.points.length === 1;
  return svg(
    "g",
    colour(series.colour),
    !series.hollow &&
      svg(
        series.faint ? "polyline.line.faint" : "polyline.line",
        { points },
        series.name && svg("title", series.name),
      ),
    dotted &&
      series.points.map(([x, y]) =>
        svg(
          series.hollow ? "circle.dot.hollow" : "circle.dot",
          { cx: plot.x(x), cy: plot.y(y), r: series.hollow ? 3.5 : 2 },
          svg("title", `${series.name ?? ""} ${count(x)}: ${figure(y)}`),
        ),
      ),
  );
}

/* A series is {points, colour, name, faint, dots, hollow}. A span, {from, to, name}, is a named stretch of x. */
function lineChart(
  allSeries,
  { xTitle, yTitle, spans = [], log = false, zero = false, height = 260, legend = true },
) {
  const series = allSeries
    .map((one) => ({
      ...one,
      points: one.points.filter(([x, y]) => isNumber(x) && isNumber(y) && (!log || y > 0)),
    }))
    .filter((one) => one.points.length);
  if (!series.length) return null;
  const points = series.flatMap((one) => one.points),
    ys = points.map(([, y]) => y),
    [low, high] = extent(ys);
  return chart(
    `${yTitle} by ${xTitle}`,
    (width) => {
      const xAxis = linearAxis(extent([0, ...points.map(([x]) => x)]), width / 80, { whole: true });
      const yAxis = log
        ? logAxis(ys, height / 50)
        : linearAxis([zero || low < high / 2 || low === high ? Math.min(0, low) : low, high], height / 50, {
            round: true,
          });
      const plot = frame(width, height, xAxis, yAxis, xTitle, yTitle + (log ? " (log scale)" : ""));
      const boundaries = spans.map(
        ({ from }) =>
          from > 0 && svg("line.mark", { x1: plot.x(from), x2: plot.x(from), y1: plot.top, y2: plot.bottom }),
      );
      const names = spans.map(({ from, to, name }) => {
        const room = plot.x(to) - plot.x(from) - 12;
        return (
          room >= CHARACTER_PX * Math.min(name.length, 4) &&
          svg("text.label", { x: plot.x(to) - 6, y: plot.top + 15, "text-anchor": "end" }, shorten(name, room))
        );
      });
      return { height, parts: [plot.parts, boundaries, series.map((one) => drawSeries(one, plot)), names] };
    },
    legend ? series.filter((one) => one.name) : [],
  );
}

/* The first place beside a point where its name covers nothing in `taken`, which it then joins. */
function placeName(name, x, y, plot, taken) {
  const width = name.length * CHARACTER_PX;
  for (const rise of [0, -14, 14, -28, 28]) {
    for (const left of [x + 9, x - 9 - width]) {
      const box = { left, right: left + width, y: y + rise };
      const outside = box.left < plot.left || box.right > plot.right + 14 || box.y > plot.bottom - 6;
      if (
        outside ||
        taken.some(
          (other) => box.left < other.right && other.left < box.right && Math.abs(box.y - other.y) < 13,
        )
      )
        continue;
      taken.push(box);
      return svg(
        "text.label",
        left > x ? { x: left } : { x: box.right, "text-anchor": "end" },
        { y: box.y + 4 },
        name,
      );
    }
  }
  return null;
}

/* A point is {x, y, low, high, name, colour, hollow}. x is 0 or more, on a log scale. */
function scatterChart(points, { xTitle, yTitle, height = 240 }) {
  return chart(`${yTitle} against ${xTitle}`, (width) => {
    const xAxis = logAxis(
      points.map((point) => point.x),
      width / 90,
      { zero: true },
    );
    const yAxis = linearAxis(extent([0, ...points.map((point) => point.high)]), 4, { round: true });
    const plot = frame(width, height, xAxis, yAxis, xTitle, yTitle);
    const taken = points.map((point) => ({
      left: plot.x(point.x) - 6,
      right: plot.x(point.x) + 6,
      y: plot.y(point.y),
    }));
    const dots = points.map((point) =>
      svg(
        "g",
        colour(point.colour),
        svg("title", `${point.name}: ${figure(point.y)} at ${figure(point.x)}`),
        svg("line.line", {
          x1: plot.x(point.x),
          x2: plot.x(point.x),
          y1: plot.y(point.low),
          y2: plot.y(point.high),
        }),
        svg(point.hollow ? "circle.dot.hollow" : "circle.dot", {
          cx: plot.x(point.x),
          cy: plot.y(point.y),
          r: 4.5,
        }),
      ),
    );
    return {
      height,
      parts: [
        plot.parts,
        dots,
        points.map((point) => placeName(point.name, plot.x(point.x), plot.y(point.y), plot, taken)),
      ],
    };
  });
}

/* For a table's cell: a share with its interval, on a scale from 0 to 1, and a dashed reference. */
function intervalBar(value, ends, reference, index) {
  if (!isNumber(value) || !Array.isArray(ends)) return null;
  const at = (share) => (100 * share).toFixed(2) + "%";
  return svg(
    "svg.interval",
    { "aria-hidden": "true" },
    colour(index),
    svg("line.axis", { x1: 0, x2: "100%", y1: 9, y2: 9 }),
    isNumber(reference) && svg("line.mark", { x1: at(reference), x2: at(reference), y1: 0, y2: 18 }),
    svg("line.line", { x1: at(ends[0]), x2: at(ends[1]), y1: 9, y2: 9 }),
    svg("circle.dot", { cx: at(value), cy: 9, r: 3 }),
  );
}
const intervalScale = () => el("div.scale", el("span", "0%"), el("span", "50%"), el("span", "100%"));

/* A centred moving mean, over about a twentieth of the points. */
function smooth(points) {
  const half = Math.floor(points.length / 40 + 0.5);
  return points.map(([x], index) => {
    const reach = Math.min(half, index, points.length - 1 - index);
    return [x, mean(points.slice(index - reach, index + reach + 1).map(([, y]) => y))];
  });
}
