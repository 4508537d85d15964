// The dashboard. Its charts are plain elements, so their text keeps its size at any width.

const SPANS = { "1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month" };
const USUAL_SPAN = "24h", REFRESH_MS = 10000, MOST_SLOTS = 12, MOST_REFITS = 6, DAY_SECONDS = 86400;
let refreshedAt = 0, drawn, pointedAt = null;

const rate = (share) => (share === null ? "–" : `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`);
const amount = (value) => (value === null ? "–" : value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }));
const signed = (lift) => `${lift < 0 ? "−" : "+"}${(100 * Math.abs(lift)).toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 })}%`;
const DAY = { day: "numeric", month: "short" }, CLOCK = { hour: "2-digit", minute: "2-digit" };
const when = (time, parts = { ...DAY, ...CLOCK }) => new Date(time).toLocaleString("en-GB", parts);

function duration(seconds) {
  const [size, unit] = [[DAY_SECONDS, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= size) ?? [1, "second"];
  return counted(Math.floor(seconds / size), unit);
}

const panel = (id, title, ...children) => element("section", { id }, text("h2", "", title), ...children);
const nothing = (words) => text("p", "nothing", words);
const meter = (share, series = 0) => element("span", { className: `meter series-${series}`, ariaHidden: "true", style: `--share: ${100 * (share || 0)}%` });

// On a phone, a row becomes a card, whose cells show their column's name.
function table(columns, rows) {
  const cell = (content, at) => {
    const made = element(at ? "td" : "th", at ? {} : { scope: "row" }, ...[content].flat());
    made.dataset.column = columns[at];
    return made;
  };
  const head = element("tr", {}, ...columns.map((name) => element("th", { scope: "col", textContent: name })));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map(cell)))));
}

function totals({ totals }) {
  const figures = [
    ["Events", whole(totals.events), "of every kind"],
    ["Lists", whole(totals.lists), `${counted(totals.shown, "item")} shown`],
    ["Click rate", rate(totals.click_rate), counted(totals.clicks, "click")],
    ["Order rate", rate(totals.order_rate), `${counted(totals.orders, "item")} ordered`],
    ["Value credited", totals.value ? amount(totals.value) : "–", "not a causal lift"],
  ];
  return element("dl", { id: "totals" }, ...figures.map(([name, figure, note]) => element("div", {}, text("dt", "", name), text("dd", "big", figure), text("dd", "soft", note))));
}

function eventChart({ events, times, step, span }) {
  if (!events.some(({ total }) => total)) return [nothing("No events in this period. Send some to /events, or click an item under Page.")];
  const sums = times.map((_, at) => events.reduce((sum, { counts }) => sum + counts[at], 0));
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(Math.max(...sums) / 4))), top = unit * Math.ceil(Math.max(...sums) / unit);
  const columns = times.map((_, at) => element("div", { className: "column", onpointerenter: () => pointAt(at) },
    ...events.map(({ counts }, series) => element("span", { className: `series-${series}`, style: `height: ${(100 * counts[at]) / top}%` }))));
  const readout = element("p", { id: "readout", className: "soft" }), legend = element("ul", { className: "legend" });

  function pointAt(at) {
    pointedAt = at === null ? null : Math.max(0, Math.min(at, times.length - 1));
    columns.forEach((column, other) => column.classList.toggle("pointed", other === pointedAt));
    readout.textContent = at === null ? `Each bar is ${duration(step)}. Point at one, or use the arrow keys.` : `${duration(step)} from ${when(times[pointedAt])}`;
    legend.replaceChildren(...events.map(({ kind, total, counts }, series) =>
      element("li", { className: `series-${series}` }, `${kind} `, text("b", "", whole(at === null ? total : counts[pointedAt])))));
    Object.assign(plot, { ariaValueNow: pointedAt ?? times.length - 1, ariaValueText: `${readout.textContent} ${[...legend.children].map((each) => each.textContent).join(", ")}` });
  }

  function onkeydown(event) {
    const at = { ArrowLeft: (pointedAt ?? times.length) - 1, ArrowRight: (pointedAt ?? -1) + 1, Home: 0, End: times.length }[event.key];
    if (at === undefined) return;
    event.preventDefault();
    pointAt(at);
  }

  const plot = element("div", { className: "plot", tabIndex: 0, role: "slider", ariaLabel: "Events over time", ariaValueMin: 0, ariaValueMax: times.length - 1, onkeydown }, ...columns);
  plot.onpointerleave = (event) => event.pointerType === "mouse" && pointAt(null);
  pointAt(pointedAt);
  const axis = (className, labels) => element("div", { className, ariaHidden: "true" }, ...labels.map((label) => text("span", "", label)));
  const ticks = [0, times.length >> 1, times.length - 1].map((at) => when(times[at], span > DAY_SECONDS ? DAY : CLOCK));
  return [legend, element("div", { className: "chart" }, axis("y-axis", [top, top / 2, 0].map(whole)), plot, axis("x-axis", ticks)), readout];
}

// Gives a row's click and order rates, each with a bar beside the best in `rows`.
const rates = (row, rows) => ["click_rate", "order_rate"].map((key, series) => [rate(row[key]), meter(row[key] / Math.max(...rows.map((each) => each[key])), series)]);

function byList({ lists }) {
  if (!lists.length) return [nothing("No list has been given in this period. Each list for one user is logged, and what follows is credited to it.")];
  const rows = lists.map((row) => [row.list, whole(row.shown), ...rates(row, lists), row.value ? amount(row.value) : "–"]);
  return [text("p", "soft", "Rates are per item shown."), table(["List", "Items shown", "Click rate", "Order rate", "Value"], rows)];
}

function bySlot({ slots }) {
  if (!slots.length) return [nothing("Once lists are given, this shows how fast attention falls along them.")];
  const first = slots.slice(0, MOST_SLOTS);
  return [table(["Slot", "Shown", "Click rate", "Order rate"], first.map((row) => [String(row.slot), whole(row.shown), ...rates(row, first)]))];
}

function coverage({ coverage }) {
  const share = (title, share, shown, all) =>
    element("div", { className: "share" }, element("p", {}, text("b", "", rate(share)), ` of ${title} `, text("span", "soft", `(${whole(shown)} of ${whole(all)})`)), meter(share));
  return [
    share("all items", coverage.share, coverage.shown, coverage.items),
    coverage.new_items ? share("new items", coverage.new_share, coverage.new_shown, coverage.new_items) : text("p", "soft share", "No item is new."),
  ];
}

function modelHistory({ model, refits }) {
  const age = model.age === null ? "" : `, fitted ${duration(model.age)} ago`;
  const entries = refits.slice(0, MOST_REFITS).map(({ at, source, status, reason, seconds }) => element("li", {},
    text("span", "", `${when(at)}: ${source === "start" ? "first model" : source === "file" ? "new file" : source}${source === "refit" && seconds ? ` in ${duration(Math.ceil(seconds))}` : ""}`),
    text("span", `badge ${status === "accepted" ? "good" : status === "rolled back" ? "" : "bad"}`, status),
    ...(reason ? [text("p", "reason soft", reason)] : [])));
  return [
    text("p", "", `Generation ${model.generation}${age}.${model.refit?.status === "running" ? " A refit is running." : ""}`),
    entries.length ? element("ul", {}, ...entries) : text("p", "soft", "It has not been refitted."),
  ];
}

function interval({ lift, low, high }, reach) {
  const place = (value) => `${50 + 50 * Math.max(-1, Math.min(1, value / reach))}%`;
  const side = low > 0 ? "good" : high !== null && high < 0 ? "bad" : "";
  const bounds = low === null || high === null ? "no interval yet" : `${signed(low)} to ${signed(high)}`;
  const style = `--low: ${place(low ?? -Infinity)}; --high: ${place(high ?? Infinity)}; --lift: ${place(lift)}`;
  return [
    text("b", "", signed(lift)), text("span", "soft", ` ${bounds}`),
    element("span", { className: `interval ${side}`, role: "img", ariaLabel: `Lift ${signed(lift)}, ${bounds}`, style }, text("span", "zero", "0")),
  ];
}

function experiment({ name, status, started_at, stopped_at, metric, results, summary, split_ok }) {
  const reach = 1.15 * Math.max(0.01, ...results.flatMap(({ lift, low, high }) => [lift, low, high].map(Math.abs)));
  const rows = results.map((row, at) => [
    row.variant, whole(row.users), whole(row.clicks), rate(row.users ? row.conversions / row.users : null), metric === "value_per_user" ? amount(row.value_per_user) : "–",
    at === 0 ? text("span", "soft", "the control") : row.lift === null ? text("span", "soft", "too little data") : interval(row, reach),
  ]);
  return element("article", { className: "experiment" },
    element("h3", {}, `${name} `, text("span", `badge ${status === "running" ? "good" : ""}`, status)),
    text("p", "soft", stopped_at ? `${when(started_at)} to ${when(stopped_at)}` : `Since ${when(started_at)}`),
    text("p", split_ok ? "summary" : "summary notice", summary),
    table(["Variant", "Users", "Clicks", "Converted", "Value a user", `Lift in ${metric === "value_per_user" ? "value" : "conversion"}`], rows));
}

function experiments({ experiments }) {
  if (!experiments.length) return [nothing("No experiment yet. Only an experiment shows what a list earns: start one with thali experiment.")];
  return [text("p", "soft", "An interval stays valid however often you look. A variant wins once all of it is clear of zero."), ...experiments.map(experiment)];
}

function showDashboard(figures) {
  const isYoung = figures.totals.events && figures.events.every(({ counts }) => !counts.slice(0, -2).some(Boolean));
  if (!state.span && isYoung && Date.now() - Date.parse(figures.refits.at(-1)?.at) < 3600_000) return openDashboard("1h");
  $("dashboard-message").textContent = "";
  if (drawn === JSON.stringify(figures) && $("panels").firstChild) return;
  drawn = JSON.stringify(figures);
  refill($("panels"), [
    totals(figures),
    panel("events", "Events", ...eventChart(figures)),
    panel("experiments", "Experiments", ...experiments(figures)),
    panel("by-list", "By list", ...byList(figures)),
    panel("by-slot", "By slot", ...bySlot(figures)),
    panel("coverage", "What has been shown", ...coverage(figures)),
    panel("model", "The model", ...modelHistory(figures)),
  ], $("spans").firstChild);
}

const loadDashboard = latest($("spans"), () => request(`dashboard?span=${state.span ?? USUAL_SPAN}`), showDashboard, (message) => ($("dashboard-message").textContent = message));

function refreshDashboard() {
  if (!about.live || document.hidden || $("dashboard-screen").hidden || Date.now() - refreshedAt < REFRESH_MS) return;
  refreshedAt = Date.now();
  loadDashboard();
}

function openDashboard(span = state.span) {
  [state.span, refreshedAt, pointedAt] = [span, 0, null];
  [$("no-store").hidden, $("spans").hidden, $("panels").hidden] = [Boolean(about.live), !about.live, !about.live];
  remember();
  refill($("spans"), Object.entries(SPANS).map(([each, name]) =>
    element("button", { textContent: name, ariaPressed: String(each === (span ?? USUAL_SPAN)), onclick: () => openDashboard(each) })));
  refreshDashboard();
}
