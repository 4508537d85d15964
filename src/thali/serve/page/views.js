// The lists that can be tried for each task, and the reasons for their items.

const MOST_ROWS = 1000, MOST_WEIGHED = 8, LEAST_LIFT = 1.05;
let views;

const idsOf = (picks) => picks.map((pick) => pick.id);
const some = (labels, most = 2) => labels.slice(0, most).join("; ") + (labels.length > most ? `; and ${labels.length - most} more` : "");
const because = (lead, labels) => (labels.length ? [`${lead} ${some(labels)}`] : []);
const isLiked = ({ rating }) => rating === undefined || rating >= about.liked;
const rated = (label, rating) => (typeof rating === "number" ? `${label} (${+rating.toFixed(2)})` : label);

// For lists that `explain` does not cover, a pick is a reason for the items whose figure falls without it.
async function byLeavingOut(lead, rows, figure, { subject, picks }, ask) {
  const weighed = picks.filter(isLiked).slice(-MOST_WEIGHED), candidates = rows.map((row) => row.item);
  const lists = await Promise.all(weighed.map((pick) => {
    const [query, body] = ask({ subject, picks: picks.filter((other) => other !== pick) });
    return rowsOf(query, { ...body, candidates });
  }));
  return rows.map((row) => {
    const lifts = weighed.map((pick, at) => ({ pick, lift: row[figure] / lists[at].find(({ item }) => item === row.item)?.[figure] }));
    const raising = lifts.filter(({ pick, lift }) => lift > LEAST_LIFT && pick.id !== row.item).sort((a, b) => b.lift - a.lift);
    return because(lead, raising.map(({ pick }) => rated(pick.label, pick.rating)));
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

// A view has a `subject`, found among those ids, or `picks`, or both.

const textFigure = (words) => text("span", "figure", words);
const chanceFigure = (row) => textFigure(percent(row.probability));
const relation = () => ({ relation: $("relation").value || null });

const RATED = {
  query: "recommend",
  meaning: "The percentage, which sets the order, is the chance of being picked next and liked. So a well-known title can come before one with a higher predicted rating.",
  figure: (row) => textFigure(`${percent(row.score)}\npredicted ${row.rating.toFixed(1)}`),
};
const NEXT = {
  query: "recommend",
  meaning: "The percentage is the chance that the item is in the next basket or event.",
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
    reasons: (rows, choice, ask) => byLeavingOut("Because you liked", rows, "score", choice, ask),
  }, {
    ...RATED, tab: "A known user", subject: "users",
    titles: ["The user", "What they should try next"],
    ask: ({ subject }) => subject && ["recommend", { users: subject.id }],
    reasons: (rows, { subject }) => explained(rows, ({ item }) => ({ user: subject.id, item, n: 2 }), (found) => because("Because they liked", found.map((row) => rated(labelOf(row), row.rating)))),
  }],
  events: () => [{
    ...NEXT, tab: "A known user", subject: "users", picks: "items",
    wording: "Reasons are worded for the shopper.",
    titles: ["The user, and their cart", "What they would see"],
    ask: ({ subject, picks }) => (subject ? ["recommend", { users: subject.id, cart: idsOf(picks), repeats: state.repeats }] : ["trending", {}]),
    async reasons(rows, choice, ask) {
      const [ofCart, ofPast] = await Promise.all([
        byLeavingOut("It goes with your cart's", rows, "probability", choice, ask),
        explained(rows, ({ item }) => ({ user: choice.subject.id, item, n: 2 }), (found) => found.map(({ reason }) => reason)),
      ]);
      return rows.map((_, at) => (ofCart[at].length ? ofCart[at] : ofPast[at])); // `explain` does not see the cart
    },
  }, {
    ...NEXT, tab: "Someone new", picks: "items",
    titles: ["What you chose, oldest first", "What you would see"],
    ask: ({ picks }) => (picks.length ? ["recommend_for", { history: idsOf(picks), repeats: state.repeats }] : ["trending", {}]),
    async reasons(rows, choice, ask) {
      const found = await byLeavingOut("Because you chose", rows, "probability", choice, ask);
      return rows.map(({ item }, at) => [...(idsOf(choice.picks).includes(item) ? ["You have chosen it before"] : []), ...found[at]]);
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
const isPersonal = () => Boolean(view().subject ? choice().subject : choice().picks.length);
const needsSubject = () => view().subject && !choice().subject;
const searched = () => (needsSubject() ? view().subject : view().picks ?? view().subject);
