"use strict";
const FIRST_MATCHES = 5, MOST_ROWS = 1000, MOST_WEIGHED = 8, LEAST_LIFT = 1.05, RETRY_MS = 2000, PATIENCE_MS = 30000;
const $ = (id) => document.getElementById(id);
let health, about, views, state, shownMatches = FIRST_MATCHES, retry;

// ---- Asking the server

class Unreachable extends Error {}
class Locked extends Error {}

// Integer ids are kept as written: past 2^53, a JavaScript number would name another item.
const exactIds = (key, value, context) =>
  ["item", "target", "node"].includes(key) && typeof value === "number" ? context?.source ?? String(value) : value;

async function request(path, body) {
  const token = String.fromCharCode(...new TextEncoder().encode($("token").value.trim())); // a header holds bytes
  const options = { headers: token ? { Authorization: `Bearer ${token}` } : {}, signal: AbortSignal.timeout(PATIENCE_MS) };
  let response, answer;
  try {
    response = await fetch(path, body ? { ...options, method: "POST", body: JSON.stringify(body) } : options);
    answer = JSON.parse(await response.text(), exactIds);
  } catch {
    throw new Unreachable();
  }
  if (response.ok) return answer;
  if (response.status === 401) throw new Locked();
  throw response.status > 500 || !answer?.detail?.[0]?.msg ? new Unreachable() : new Error(answer.detail[0].msg);
}

const rowsOf = async (query, body) => (await request(query, body)).results;

// ---- Reasons

const labelOf = (row) => row.name ?? row.item ?? row.target ?? row.node;
const idsOf = (picks) => picks.map((pick) => pick.id);
const some = (labels, most = 2) => labels.slice(0, most).join("; ") + (labels.length > most ? `; and ${labels.length - most} more` : "");
const because = (lead, labels) => (labels.length ? [`${lead} ${some(labels)}`] : []);

// For lists that `explain` does not cover, a pick is a reason for the items whose figure falls without it.
async function byLeavingOut(lead, rows, figure, { subject, picks }, ask) {
  const weighed = picks.slice(-MOST_WEIGHED), candidates = rows.map((row) => row.item);
  const lists = await Promise.all(weighed.map((pick) => {
    const [query, body] = ask({ subject, picks: picks.filter((other) => other !== pick) });
    return rowsOf(query, { ...body, candidates });
  }));
  return rows.map((row) => {
    const lifts = weighed.map((pick, at) => ({ pick, lift: row[figure] / lists[at].find(({ item }) => item === row.item)?.[figure] }));
    const raising = lifts.filter(({ pick, lift }) => lift > LEAST_LIFT && pick.id !== row.item).sort((a, b) => b.lift - a.lift);
    return because(lead, raising.map(({ pick }) => pick.label));
  });
}

const explained = (rows, body, wording) => Promise.all(rows.map(async (row) => wording(await rowsOf("explain", body(row)))));

function linkReasons(reasons) {
  const nodes = (kind) => reasons.filter(({ reason }) => reason === kind).map(labelOf);
  const communities = nodes("feature").length;
  return [
    ...because("Both are linked to", nodes("neighbour")),
    ...because("Reached by way of", nodes("path")),
    ...(nodes("reverse link").length ? ["There is a link the other way"] : []),
    ...(communities ? [`They share ${communities > 1 ? `${communities} communities` : "a community"}`] : []),
  ];
}

// ---- The views of each task. A view has a `subject`, found among those ids, or `picks`, or both.

const percent = (chance) => (chance < 0.0001 ? "<0.01%" : `${+(100 * chance).toPrecision(2)}%`);
const textFigure = (text) => element("span", { className: "figure", textContent: text });
const chanceFigure = (row) => textFigure(percent(row.probability));
const relation = () => ({ relation: $("relation").value || null });

const RATED = {
  query: "recommend",
  meaning: "The percentage, which sets the order, is the chance of being picked next and liked. So a well-known title can come before one with a higher predicted rating.",
  figure: (row) => textFigure(`${percent(row.score)}\npredicted ${row.rating.toFixed(1)}`),
};
const NEXT = {
  query: "recommend",
  meaning: "The percentage is the chance that the item is in their next basket or event.",
  figure: chanceFigure,
  repeats: true,
};
const LINKED = {
  query: "suggest",
  meaning: "The likeliest come first. A bar shows a link's strength beside that of the best one; it is not a chance.",
  figure(row, rows) {
    const share = percent(Math.max(Math.exp(row.score - Math.max(...rows.map(({ score }) => score))), 0.001));
    return element("span", { className: "figure bar", role: "img", ariaLabel: `${share} of the best`, style: `--share: ${share}` });
  },
};

function nodeView(tab, among, side) {
  const pair = (subject, other) => (side === "source" ? { source: subject, target: other } : { source: other, target: subject });
  return {
    ...LINKED, tab, subject: among, listsSources: side === "target",
    titles: ["The node", "Its likeliest missing links"],
    ask: ({ subject }) => subject && ["suggest", { nodes: subject.id, side, ...relation() }],
    reasons: (rows, { subject }) => explained(rows, (row) => ({ ...pair(subject.id, row.target), n: MOST_ROWS, ...relation() }), linkReasons),
  };
}

const VIEWS = {
  baskets: () => [{
    query: "complete", tab: "A cart", picks: "items",
    titles: ["Your cart", "What completes it"],
    meaning: "The percentage is the chance that the item is the next one added. Over all items outside the cart, they add up to 100%.",
    figure: chanceFigure,
    ask: ({ picks }) => ["complete", { basket: idsOf(picks) }],
    reasons: (rows, { picks }) => explained(rows, ({ item }) => ({ basket: idsOf(picks), item }), (found) => because("Goes with", found.map(labelOf))),
  }],
  ratings: () => [{
    ...RATED, tab: "Someone new", picks: "items", rated: true,
    titles: ["Your ratings", "What to try next"],
    ask: ({ picks }) => ["recommend_for", { ratings: Object.fromEntries(picks.map(({ id, rating }) => [id, rating])) }],
    reasons: (rows, choice, ask) => byLeavingOut("Because you rated", rows, "score", choice, ask),
  }, {
    ...RATED, tab: "A known user", subject: "users",
    titles: ["The user", "What they should try next"],
    ask: ({ subject }) => subject && ["recommend", { users: subject.id }],
    reasons: (rows, { subject }) => explained(rows, ({ item }) => ({ user: subject.id, item, n: 2 }), (found) => because("Because they rated", found.map(labelOf))),
  }],
  events: () => [{
    ...NEXT, tab: "A known user", subject: "users", picks: "items",
    titles: ["The user, and their cart", "What they take next"],
    ask: ({ subject, picks }) => (subject ? ["recommend", { users: subject.id, cart: idsOf(picks), repeats: state.repeats }] : ["trending", {}]),
    async reasons(rows, choice, ask) {
      const [ofCart, ofPast] = await Promise.all([
        byLeavingOut("It goes with the cart's", rows, "probability", choice, ask),
        explained(rows, ({ item }) => ({ user: choice.subject.id, item, n: 2 }), (found) => found.map(({ reason }) => reason)),
      ]);
      return rows.map((_, at) => (ofCart[at].length ? ofCart[at] : ofPast[at])); // `explain` does not see the cart
    },
  }, {
    ...NEXT, tab: "Someone new", picks: "items",
    titles: ["What they took, oldest first", "What they take next"],
    ask: ({ picks }) => (picks.length ? ["recommend_for", { history: idsOf(picks), repeats: state.repeats }] : ["trending", {}]),
    async reasons(rows, choice, ask) {
      const found = await byLeavingOut("Because they took", rows, "probability", choice, ask);
      return rows.map(({ item }, at) => [...(idsOf(choice.picks).includes(item) ? ["They have taken it before"] : []), ...found[at]]);
    },
  }],
  links: () => [
    ...("targets" in about.ids ? [nodeView("A source", "nodes", "source"), nodeView("A target", "targets", "target")] : [nodeView("A known node", "nodes", "source")]),
    {
      ...LINKED, query: "suggest_for", tab: "A newcomer", picks: "targets" in about.ids ? "targets" : "nodes",
      titles: ["Its links so far", "Its likeliest next links"],
      ask: ({ picks }) => ["suggest_for", { neighbours: idsOf(picks), ...relation() }],
      reasons: (rows, { picks }) => explained(rows, ({ target }) => ({ source: idsOf(picks), target, n: MOST_ROWS, ...relation() }), linkReasons),
    },
  ],
};

const view = () => views.find(({ tab }) => tab === state.tab) ?? views[0];
const choiceIn = ({ tab }) => (state.choices[tab] ??= { subject: null, picks: [] });
const choice = () => choiceIn(view());
const needsSubject = () => view().subject && !choice().subject;
const searched = () => (needsSubject() ? view().subject : view().picks ?? view().subject);

// ---- Rules

const SIGNS = {
  text: { "=": "is", "!=": "is not", at_most: "at most" },
  number: { "<": "is below", "<=": "is up to", ">": "is above", ">=": "is at least", "=": "is", "!=": "is not", boost: "boosts the item" },
  date: { "<": "is before", ">=": "is on or after" },
};
const activeRules = () => (view().listsSources ? [] : state.rules);

function ruleArguments() {
  const where = new Map(), limits = new Map();
  let boost = null;
  for (const { column, sign, value } of activeRules()) {
    const conditions = where.get(column) ?? {};
    if (sign === "boost") boost = column;
    else if (sign === "at_most") limits.set(column, Number(value));
    else where.set(column, { ...conditions, [sign]: sign === "=" || sign === "!=" ? [...(conditions[sign] ?? []), value] : value });
  }
  return { where: Object.fromEntries(where), at_most: Object.fromEntries(limits), boost };
}

function showRuleForm({ keepSign = false } = {}) {
  const column = about.columns[$("column").selectedIndex];
  if (!keepSign) $("sign").replaceChildren(...Object.entries(SIGNS[column.kind]).map(([sign, words]) => new Option(words, sign)));
  const isCount = $("sign").value === "at_most", isBoost = $("sign").value === "boost";
  const placeholder = isCount ? "of each value" : column.kind === "number" ? "Number, or 1/0" : "A value";
  Object.assign($("value"), { value: "", placeholder, min: isCount ? 0 : "", hidden: isBoost, disabled: isBoost });
  $("value").type = isCount ? "number" : column.kind === "date" ? "date" : "text";
  $("values").replaceChildren(...(isCount ? [] : column.values).map((value) => new Option(value)));
}

function addRule(event) {
  event.preventDefault();
  const [column, sign, value] = ["column", "sign", "value"].map((id) => $(id).value);
  const label = sign === "at_most" ? `At most ${value} of each ${column}` : `${column} ${$("sign").selectedOptions[0].text} ${value}`;
  const replaced = (old) => old.sign === sign && (sign === "boost" || (old.column === column && (!["=", "!="].includes(sign) || old.value === value)));
  $("value").value = "";
  change(() => (state.rules = [...state.rules.filter((old) => !replaced(old)), { column, sign, value, label }]));
}

// ---- Drawing. Users' text only ever becomes textContent.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The second click of a double click would land on whatever has moved into the button's place.
const button = (text, label, act) =>
  element("button", { textContent: text, ariaLabel: `${text} ${label}`, ariaDisabled: String(!act), onclick: (event) => event.detail < 2 && act?.() });

function line({ id, label, reasons = [] }, ...controls) {
  const words = element("div", {}, element("span", { className: "label", textContent: label }));
  if (id !== undefined && id !== label) words.append(element("span", { className: "id soft", textContent: id }));
  const why = reasons.length ? [element("p", { className: "reason soft", textContent: reasons.join(". ") })] : [];
  return element("li", {}, words, ...controls, ...why);
}

// Replaces a list's rows. If the focus was in it, it goes to the control that takes the same place, else to the search.
function refill(list, rows) {
  const controls = () => [...list.querySelectorAll("button, select")], place = controls().indexOf(document.activeElement);
  list.replaceChildren(...rows);
  if (place >= 0) (controls()[place] ?? controls().at(-1) ?? $("search")).focus({ preventScroll: true });
}

// Makes the button that takes up an id of some kind: as a pick, or as the subject of the view that has such subjects.
function taking(entry, among) {
  if (among === view().picks) {
    if (needsSubject()) return [];
    const [verb, done] = view().rated ? ["Rate", "Rated"] : ["Add", "Added"];
    if (idsOf(choice().picks).includes(entry.id)) return [button(done, entry.label)];
    return [button(verb, entry.label, () => change(() => choice().picks.push({ ...entry, rating: health.levels?.at(-1) })))];
  }
  const home = views.find(({ subject }) => subject === among);
  const ask = () => change(() => ([state.tab, choiceIn(home).subject] = [home.tab, entry]));
  return home ? [button("Ask", `about ${entry.label}`, ask)] : [];
}

const entryOf = (row) => ({ id: row.item ?? row.target, label: labelOf(row) });

function ratingMenu(pick) {
  const options = health.levels.map((level) => new Option(+level.toFixed(2), level, false, level === pick.rating));
  const onchange = (event) => change(() => (pick.rating = Number(event.target.value)));
  return element("select", { onchange, ariaLabel: `Rating of ${pick.label}` }, ...options);
}

function showChoice() {
  const { subject, picks } = choice(), among = searched();
  const remove = (from, one) => button("Remove", one.label, () => change(() => from.splice(from.indexOf(one), 1)));
  refill($("views"), views.map(({ tab }) =>
    element("button", { textContent: tab, ariaPressed: String(tab === view().tab), onclick: () => change(() => (state.tab = tab)) })));
  refill($("chosen"), [
    ...(subject ? [line(subject, button("Change", subject.label, () => change(() => (choice().subject = null))))] : []),
    ...picks.map((pick) => line(pick, ...(view().rated ? [ratingMenu(pick)] : []), remove(picks, pick))),
  ]);
  refill($("rules"), activeRules().map((rule) => line(rule, remove(state.rules, rule))));
  if ($("search-title").textContent !== `Search the ${among}`) [$("search").value, shownMatches] = ["", FIRST_MATCHES];
  $("search-title").textContent = `Search the ${among}`;
  $("chosen-title").textContent = view().titles[0];
  $("hint").textContent = needsSubject() || !(subject || picks.length) ? "Nothing yet. Choose from the search above." : "";
  $("repeats").parentElement.hidden = !view().repeats;
  $("ruling").hidden = !about.columns.length || Boolean(view().listsSources);
  $("amount").textContent = state.diversity.toFixed(2);
}

// ---- Loading

// Wraps a loader so that only its newest call is shown, however the answers arrive.
function latest(list, load, show, refuse) {
  let newest = 0;
  return async () => {
    const mine = ++newest;
    list.ariaBusy = "true";
    const outcome = await load().then((answer) => () => show(answer), (error) => () => fail(error, refuse));
    if (mine !== newest) return;
    list.ariaBusy = "false";
    outcome();
  };
}

function fail(error, refuse) {
  if (!(error instanceof Unreachable || error instanceof Locked)) return refuse(error.message);
  for (const id of ["found", "results"]) refill($(id), []);
  $("message").textContent = $("matches").textContent = "";
  $("more").hidden = true;
  clearTimeout(retry);
  if (error instanceof Unreachable) {
    $("alert").textContent = "The server is not answering. This page will carry on when it is back.";
    retry = setTimeout(start, RETRY_MS);
  } else {
    $("alert").textContent = $("token").value ? "The server refused that token. Check it and try again." : "This server needs its token.";
    [$("lock").hidden, $("main").hidden] = [false, true];
    $("token").focus();
  }
}

const search = latest(
  $("found"),
  () => request(`items?${new URLSearchParams({ q: $("search").value, n: shownMatches, among: searched() })}`),
  ({ results, total }) => {
    const isAll = results.length >= Math.min(total, MOST_ROWS);
    refill($("found"), results.map(entryOf).map((entry) => line(entry, ...taking(entry, searched()))));
    $("matches").textContent = total ? `${results.length.toLocaleString("en")} of ${total.toLocaleString("en")}` : "No match";
    if (isAll && document.activeElement === $("more")) $("search").focus({ preventScroll: true });
    $("more").hidden = isAll;
  },
  (message) => ($("matches").textContent = message),
);

function showList({ query, results = [], reasons, message }) {
  const listed = view().listsSources ? "nodes" : Object.keys(about.ids).at(-1);
  const isReordered = state.diversity > 0 || activeRules().some(({ sign }) => sign === "boost");
  $("results-title").textContent = query === "trending" ? "What is trending" : view().titles[1];
  $("meaning").textContent = view().meaning + (isReordered ? " Diversity and boosts change the order, not the figures." : "");
  $("message").textContent = message;
  refill($("results"), results.map((row, at) => {
    const why = reasons && (reasons[at].length ? reasons[at] : ["No single reason stands out"]);
    return line({ ...entryOf(row), reasons: why }, view().figure(row, results), ...taking(entryOf(row), listed));
  }));
}

const list = latest(
  $("results"),
  async () => {
    const { ask, reasons } = view(), chosen = structuredClone(choice()), [query, body] = ask(chosen) ?? [];
    if (!query) return { message: `Choose one of the ${view().subject} to see their list.` };
    const isPersonal = view().subject ? chosen.subject : chosen.picks.length;
    const { results, notes } = await request(query, { ...body, ...ruleArguments(), diversity: state.diversity });
    if (results.length) return { query, results, message: notes.join(" "), reasons: isPersonal ? await reasons(results, chosen, ask) : undefined };
    const cause = activeRules().length ? "No item meets these rules." : "Nothing is left to suggest for this choice.";
    return { query, message: [cause, ...notes].join(" ") };
  },
  showList,
  (message) => showList({ message }),
);

// Edits the state, keeps it for a reload, and shows it.
function change(edit) {
  edit?.();
  sessionStorage.setItem(`thali ${health.task}`, JSON.stringify(state));
  showChoice();
  search();
  list();
}

function describe() {
  const sizes = Object.entries(about.ids).map(([role, count]) => `${count.toLocaleString("en")} ${role}`).join(" and ");
  const dates = [health.fitted_at && `fitted on ${health.fitted_at.slice(0, 10)}`, health.last_date && `with data up to ${health.last_date}`];
  return [`${health.model} of ${sizes}`, ...dates].filter(Boolean).join(", ");
}

const start = latest(
  $("main"),
  async () => {
    health = await request("health");
    $("about").textContent = health.model;
    about = await request("about");
  },
  () => {
    const saved = JSON.parse(sessionStorage.getItem(`thali ${health.task}`));
    const wasLocked = !$("lock").hidden;
    state = { choices: {}, rules: [], diversity: 0, repeats: "mix", ...saved };
    views = VIEWS[health.task]().filter(({ query }) => about.queries.includes(query));
    sessionStorage.setItem("thali token", $("token").value);
    $("about").textContent = describe();
    $("alert").textContent = "";
    [$("lock").hidden, $("main").hidden, $("views").hidden] = [true, false, views.length < 2];
    $("relation").replaceChildren(...about.relations.map((name) => new Option(name, name, false, name === state.relation)));
    $("relation").parentElement.hidden = !about.relations.length;
    $("column").replaceChildren(...about.columns.map(({ label }) => new Option(label, label)));
    if (about.columns.length) showRuleForm();
    [$("diversity").value, $("repeats").value] = [state.diversity, state.repeats];
    if (wasLocked) $("search").focus();
    change();
  },
  (message) => ($("alert").textContent = message),
);

$("search").oninput = () => { shownMatches = FIRST_MATCHES; search(); };
$("more").onclick = () => { shownMatches = Math.min(4 * shownMatches, MOST_ROWS); search(); };
$("diversity").oninput = () => change(() => (state.diversity = Number($("diversity").value)));
for (const id of ["relation", "repeats"]) $(id).onchange = () => change(() => (state[id] = $(id).value));
$("column").onchange = () => showRuleForm();
$("sign").onchange = () => showRuleForm({ keepSign: true });
$("rule").onsubmit = addRule;
$("lock").onsubmit = (event) => { event.preventDefault(); start(); };
$("token").value = sessionStorage.getItem("thali token") ?? "";
start();
