// A shop's whole page. With a store, a click is a real event; without one, it only joins this visit's history.

const MOST_CUSTOMERS = 4, MOST_CLICKS_SHOWN = 5;
const randomId = () => [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const newVisit = () => ({ user: `thali-trial-${randomId()}`, isKnown: false, clicks: [] }); // whom experiments leave out
let shownItems = null; // those of the page before the last click, to mark what it brought in

function showVisit() {
  const { user, label, isKnown, clicks } = state.visit;
  $("visitor").textContent = isKnown ? `The page that ${label} sees` : "The page that a new visitor sees";
  $("visit-meaning").textContent = about.live
    ? `Choose an item, and the rows change. Each click is stored as a real event of ${user}.`
    : "Choose an item, and the rows change. This server has no store, so nothing is kept.";
  $("forget").hidden = !about.live || isKnown || !clicks.length;
  $("clicked").textContent = clicks.length ? `Chosen, latest first: ${some(clicks.map((click) => click.label).reverse(), MOST_CLICKS_SHOWN)}` : "";
}

function tile(row, slot, listId) {
  const entry = entryOf(row), isNew = shownItems && !shownItems.has(entry.id);
  const hue = [...entry.id].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0) * 47) % 360, 0);
  const initial = element("span", { className: "initial", ariaHidden: "true", textContent: [...entry.label.trim()][0] ?? "", style: `--hue: ${hue}` });
  const onclick = (event) => event.detail < 2 && choose(entry, slot, listId);
  return element("li", {}, element("button", { className: "tile", title: entry.label, onclick }, initial, text("span", "label", entry.label), ...(isNew ? [text("span", "badge", "just in")] : [])));
}

function showShelves({ results, notes = [], list: listId, variant }) {
  const rows = new Map();
  results.forEach((row, at) => rows.set(row.row, [...(rows.get(row.row) ?? []), tile(row, row.rank ?? at + 1, listId)]));
  const shelves = [...rows].map(([title, tiles]) => element("section", {}, text("h2", "", title), element("ol", { className: "shelf" }, ...tiles)));
  refill($("shelves"), shelves, $("visitor"));
  shownItems = new Set(results.map(({ item }) => item));
  $("shop-message").textContent = results.length ? [...(variant ? [`In the running experiment, they get the variant “${variant}”.`] : []), ...notes].join(" ") : "The model has nothing to show this user.";
}

const refuseShop = (message) => ($("shop-message").textContent = message);

const loadShelves = latest(
  $("shelves"),
  () => {
    const { user, isKnown, clicks } = state.visit;
    return request("page", about.live ? { user, log: !isKnown, placement: "trial" } : { user: isKnown ? user : null, history: clicks.length ? idsOf(clicks) : null });
  },
  showShelves,
  refuseShop,
);

async function choose(entry, slot, listId) {
  const { visit } = state, event = { id: randomId(), user: visit.user, item: entry.id, event: $("kind").value || undefined, list: listId, slot };
  try {
    if (about.live) await request("events", { events: [event] });
  } catch (error) {
    return fail(error, (message) => refuseShop(`The click was not stored. ${message}`));
  }
  visit.clicks.push(entry);
  continueVisit();
}

function continueVisit() {
  remember();
  showVisit();
  loadShelves();
}

function beginVisit(visit) {
  [state.visit, shownItems, $("customer").value] = [visit, null, ""];
  refill($("customers"), [], $("visitor"));
  continueVisit();
}

const findCustomers = latest(
  $("customers"),
  async () => ($("customer").value.trim() ? request(`items?${new URLSearchParams({ q: $("customer").value, n: MOST_CUSTOMERS, among: "users" })}`) : {}),
  ({ results = [], total }) => {
    const visitAs = (entry) => button("Visit as", entry.label, () => beginVisit({ user: entry.id, label: entry.label, isKnown: true, clicks: [] }));
    refill($("customers"), total === 0 ? [text("li", "soft", "No match")] : results.map(entryOf).map((entry) => line(entry, visitAs(entry))), $("customer"));
  },
  refuseShop,
);

function openShop() {
  const isClick = (kind) => /click|view/i.test(kind), known = about.kinds ?? [];
  const kinds = !about.live ? [] : known.some(isClick) ? known : [...known, "click"]; // with no kind, it would be a purchase
  $("kind").replaceChildren(...kinds.map((kind) => new Option(`A click is: ${kind}`, kind)));
  $("kind").value = kinds.find(isClick) ?? "";
  $("kind").hidden = kinds.length < 2;
  state.visit ??= newVisit();
  shownItems = null;
  continueVisit();
}

$("customer").oninput = findCustomers;
$("restart").onclick = () => beginVisit(newVisit());
$("forget").onclick = () => request("forget", { users: [state.visit.user] }).then(
  () => { beginVisit(newVisit()); $("visitor").focus(); },
  (error) => fail(error, refuseShop),
);
