/* Elements, numbers and tables. Data reaches the page only through text nodes and attributes, never as markup. */

/* Spells out control characters and overrides of direction, as the terminal output does. */
function visible(text) {
  return String(text).replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (character) => {
    const hex = character.charCodeAt(0).toString(16);
    return hex.length > 2 ? "\\u" + hex : "\\x" + hex.padStart(2, "0");
  });
}

const present = (value) => value !== null && value !== undefined && value !== false;

/* `spec` is a tag and its classes: "td.number". An object among `parts` gives attributes; the rest are children. */
function build(namespace, spec, parts) {
  const [tag, ...classes] = spec.split(".").filter(Boolean);
  const node = document.createElementNS(namespace, tag);
  if (classes.length) node.classList.add(...classes);
  for (const part of parts.flat(Infinity).filter(present)) {
    if (part instanceof Node) node.append(part);
    else if (typeof part !== "object") node.append(visible(part));
    else for (const [name, value] of Object.entries(part)) if (present(value)) node.setAttribute(name, value);
  }
  return node;
}
const el = (spec, ...parts) => build("http://www.w3.org/1999/xhtml", spec, parts);
const svg = (spec, ...parts) => build("http://www.w3.org/2000/svg", spec, parts);

const note = (...parts) => el("p.note", parts);
const folded = (title, ...parts) => el("details", el("summary", title), parts);
const colour = (index) => ({
  style: `--colour: var(--${typeof index === "number" ? "c" + (index % 8) : index})`,
});
const TONES = {
  succeeded: "good",
  failed: "bad",
  lost: "bad",
  cancelled: "warn",
  absent: "warn",
  draining: "warn",
  "set aside": "bad",
};
const badge = (status) => el(`span.badge.${Object.hasOwn(TONES, status) ? TONES[status] : "note"}`, status);

/* ---- Numbers. Each gives null for what is not one. ---- */

/* From here on, all the digits would push the next column off the page. A perplexity can have dozens. */
const HUGE = 1e10;
const isNumber = Number.isFinite;
const numeric = (format) => (value) => (isNumber(value) ? format(value) : null);
const count = numeric((value) => Math.round(value).toLocaleString("en-GB"));
const percent = numeric((value) => (100 * value).toFixed(1) + "%");
const figure = numeric((value) => {
  const size = Math.abs(value);
  if (size >= HUGE) return value.toExponential(2);
  if (size >= 1000 || size === 0) return count(value);
  return size < 1e-4 ? value.toExponential(1) : value.toPrecision(size < 0.01 ? 2 : 3);
});
const duration = numeric((seconds) => {
  const whole = Math.round(seconds);
  if (seconds < 1) return figure(seconds * 1000) + " ms";
  if (whole < 60) return figure(seconds) + " s";
  return whole < 3600
    ? `${Math.floor(whole / 60)} min ${whole % 60} s`
    : `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
});
const moment = numeric((unixMs) => new Date(unixMs).toISOString().slice(0, 16).replace("T", " ") + " UTC");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const range = (ends, format) =>
  Array.isArray(ends) && ends.every(isNumber) ? ends.map(format).join(" to ") : null;
const asText = (value) => (typeof value === "string" || value === undefined ? value : JSON.stringify(value));

/* ---- Lists ---- */

const unique = (values) => [...new Set(values)];
const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const varies = (rows, key) => unique(rows.map((row) => row[key])).length > 1;

function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(row);
  }
  return [...groups.values()];
}

/* A column is [title, cell of a row, class], or false. One in which no row has anything is left out. */
function table(rows, columns, { kind = "", rowKind = () => "" } = {}) {
  const shown = columns
    .filter(Boolean)
    .map(([title, cellOf, style = "number"]) => ({ title, style, cells: rows.map(cellOf) }))
    .filter((column) => column.cells.some(present));
  if (!shown.length) return null;
  const cell = ({ title, style, cells }, index) =>
    el(
      `td.${style}`,
      { "data-title": kind === "stacks" && title },
      present(cells[index]) ? cells[index] : "–",
    );
  return el(
    "div.scroll",
    el(
      `table.${kind || (shown.length < 5 ? "few" : "")}`,
      el(
        "thead",
        el(
          "tr",
          shown.map(({ title, style }) =>
            el(style === "number" ? "th.number" : "th", { scope: "col" }, title),
          ),
        ),
      ),
      el(
        "tbody",
        rows.map((row, index) =>
          el(
            `tr.${rowKind(row)}`,
            shown.map((column) => cell(column, index)),
          ),
        ),
      ),
    ),
  );
}

/* A list too long to draw at once: a box that filters it by words, and pages of `size`. `draw` takes a page. */
function paged(items, { noun, size, textOf }, draw) {
  if (items.length <= size) return draw(items);
  const filter = el("input", { type: "search", placeholder: "Filter", "aria-label": `Filter the ${noun}s` }),
    [back, forward] = ["Previous", "Next"].map((label) => el("button", { type: "button" }, label)),
    place = el("span.note", { "aria-live": "polite" }),
    body = el("div");
  let texts,
    matching = items,
    first = 0;
  function show(from) {
    first = from;
    const page = matching.slice(first, first + size);
    place.textContent = page.length
      ? `${count(first + 1)} to ${count(first + page.length)} of ${plural(matching.length, noun)}`
      : `No ${noun} matches`;
    back.disabled = first === 0;
    forward.disabled = first + size >= matching.length;
    body.replaceChildren(el("div", page.length > 0 && draw(page)));
    drawCharts();
  }
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    texts ??= items.map((item) => textOf(item).toLowerCase());
    matching = items.filter((_, index) => words.every((word) => texts[index].includes(word)));
    show(0);
  });
  back.addEventListener("click", () => show(first - size));
  forward.addEventListener("click", () => show(first + size));
  show(0);
  return [el("div.pager", filter, back, forward, place), body];
}

function describeJobs(jobs) {
  const rest = ["running", "failed", "skipped", "cancelled", "cached"]
    .filter((key) => jobs[key])
    .map((key) => `${count(jobs[key])} ${key}`);
  if (jobs.retried) rest.push(jobs.retried === 1 ? "1 retry" : `${count(jobs.retried)} retries`);
  return (
    `${count(jobs.succeeded)} of ${plural(jobs.total, "job")} succeeded` +
    (rest.length ? ` (${rest.join(", ")})` : "")
  );
}
