// The screen on which one list is tried.

const FIRST_MATCHES = 5;
let shownMatches = FIRST_MATCHES;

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
  Object.assign($("repeats"), { disabled: !isPersonal(), value: isPersonal() ? state.repeats : "mix" });
  $("ruling").hidden = !about.columns.length || Boolean(view().listsSources);
  $("amount").textContent = state.diversity.toFixed(2);
}

const search = latest(
  $("found"),
  () => request(`items?${new URLSearchParams({ q: $("search").value, n: shownMatches, among: searched() })}`),
  ({ results, total }) => {
    const isAll = results.length >= Math.min(total, MOST_ROWS);
    refill($("found"), results.map(entryOf).map((entry) => line(entry, ...taking(entry, searched()))));
    $("matches").textContent = total ? `${whole(results.length)} of ${whole(total)}` : "No match";
    if (isAll && document.activeElement === $("more")) $("search").focus({ preventScroll: true });
    $("more").hidden = isAll;
  },
  (message) => ($("matches").textContent = message),
);

function showList({ query, results = [], reasons, message }) {
  const listed = view().listsSources ? "nodes" : Object.keys(about.ids).at(-1);
  const isReordered = state.diversity > 0 || activeRules().some(({ sign }) => sign === "boost");
  $("results-title").textContent = query === "trending" ? "What is trending" : view().titles[1];
  $("meaning").textContent = [view().meaning, reasons && view().wording, isReordered && "Diversity and boosts change the order, not the figures."].filter(Boolean).join(" ");
  $("message").textContent = message;
  refill($("results"), results.map((row, at) => {
    const why = reasons && (reasons[at].length ? reasons[at] : ["No single reason stands out"]);
    return line({ ...entryOf(row), reasons: why }, view().figure(row, results), ...taking(entryOf(row), listed));
  }));
}

async function loadList() {
  const { ask, reasons } = view(), chosen = structuredClone(choice()), [query, body] = ask(chosen) ?? [], hasReasons = isPersonal();
  if (!query) return { message: `Choose one of the ${view().subject} to see their list.` };
  const { results, notes } = await trial(query, { ...body, ...ruleArguments(), diversity: state.diversity });
  if (results.length) return { query, results, message: notes.join(" "), reasons: hasReasons ? await reasons(results, chosen, ask) : undefined };
  const cause = activeRules().length ? "No item meets these rules." : "Nothing is left to suggest for this choice.";
  return { query, message: [cause, ...notes].join(" ") };
}

const list = latest(
  $("results"),
  () => loadList().catch(async (error) => {
    const dropped = isLost(error) ? "" : await dropUnknown();
    if (!dropped) throw error;
    const found = await loadList();
    return { ...found, message: dropped + found.message };
  }),
  showList,
  (message) => showList({ message }),
);

// A model that was replaced may lack what was chosen for the last one.
async function dropUnknown() {
  const { subject, picks } = choice(), gone = [];
  for (const [entry, among] of [...(subject ? [[subject, view().subject]] : []), ...picks.map((pick) => [pick, view().picks])]) {
    const { results } = await request(`items?${new URLSearchParams({ q: entry.id, n: 1, among })}`);
    if (results[0]?.item !== entry.id) gone.push(entry);
  }
  if (!gone.length) return "";
  Object.assign(choice(), { subject: gone.includes(subject) ? null : subject, picks: picks.filter((pick) => !gone.includes(pick)) });
  remember();
  showChoice();
  search();
  return `The model does not know ${some(gone.map(({ label }) => label))}, so that was removed. `;
}

// Edits the state, keeps it for a reload, and shows it.
function change(edit) {
  edit?.();
  remember();
  showChoice();
  search();
  list();
}

function openLists() {
  views = VIEWS[health.task]().filter(({ query }) => about.queries.includes(query));
  state.rules = state.rules.filter(({ column, sign }) => about.columns.some(({ label, kind }) => label === column && sign in SIGNS[kind]));
  $("views").hidden = views.length < 2;
  $("relation").replaceChildren(...about.relations.map((name) => new Option(name, name, false, name === state.relation)));
  $("relation").parentElement.hidden = !about.relations.length;
  $("column").replaceChildren(...about.columns.map(({ label }) => new Option(label, label)));
  if (about.columns.length) showRuleForm();
  $("diversity").value = state.diversity;
  change();
}

$("search").oninput = () => { shownMatches = FIRST_MATCHES; search(); };
$("more").onclick = () => { shownMatches = Math.min(4 * shownMatches, MOST_ROWS); search(); };
$("diversity").oninput = () => change(() => (state.diversity = Number($("diversity").value)));
for (const id of ["relation", "repeats"]) $(id).onchange = () => change(() => (state[id] = $(id).value));
