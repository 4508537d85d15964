// Starting, choosing the screen, and following the server: its outages, its token and its model.

const RETRY_MS = 2000, WATCH_MS = 3000;
const SCREENS = { lists: openLists, page: openShop, dashboard: openDashboard };
let timer;

function fail(error, refuse) {
  if (!isLost(error)) return refuse(error.message);
  for (const id of ["found", "results", "shelves", "panels"]) refill($(id), []);
  $("message").textContent = $("matches").textContent = "";
  $("more").hidden = true;
  clearTimeout(timer);
  if (error instanceof Unreachable) {
    $("alert").textContent = "The server is not answering. This page will carry on when it is back.";
    timer = setTimeout(start, RETRY_MS);
  } else {
    $("alert").textContent = token ? "The server refused that token. Check it and try again." : "This server needs its token.";
    [$("lock").hidden, $("main").hidden, $("screens").hidden] = [false, true, true];
    $("token").focus();
  }
}

function showHealth() {
  const sizes = Object.entries(about.ids).map(([role, count]) => `${whole(count)} ${role}`).join(" and ");
  const dates = [health.fitted_at && `fitted on ${health.fitted_at.slice(0, 10)}`, health.last_date && `with data up to ${health.last_date}`];
  const problems = [health.problem && `A newer model was not taken up: ${health.problem}`, health.store === "down" && "The store is not answering, so events are refused."];
  const problem = problems.filter(Boolean).join(" ");
  $("about").textContent = [`${health.model} of ${sizes}`, ...dates].filter(Boolean).join(", ");
  if ($("problem").textContent !== problem) $("problem").textContent = problem; // or it would be read out again
}

const watch = latest(
  $("about"),
  async () => (document.hidden ? [health, about] : Promise.all([request("health"), request("about")])),
  ([now, described]) => {
    if (["generation", "fitted_at", "task"].some((key) => now[key] !== health[key])) return start();
    [health, about.ids] = [now, described.ids];
    showHealth();
    refreshDashboard();
    watchSoon();
  },
  watchSoon,
);

function watchSoon() {
  clearTimeout(timer);
  timer = setTimeout(watch, WATCH_MS);
}

function openScreen() {
  const asked = location.hash.slice(1), name = !$("screens").hidden && Object.hasOwn(SCREENS, asked) ? asked : "lists";
  for (const other of Object.keys(SCREENS)) $(`${other}-screen`).hidden = other !== name;
  for (const link of $("screens").children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  SCREENS[name]();
}

const start = latest(
  $("main"),
  async () => {
    health = await request("health");
    if (!about) $("about").textContent = health.model;
    about = await request("about");
  },
  () => {
    const saved = JSON.parse(sessionStorage.getItem(`thali ${health.task}`)), wasLocked = !$("lock").hidden;
    state = { choices: {}, rules: [], diversity: 0, repeats: "mix", ...saved };
    sessionStorage.setItem("thali token", token);
    $("alert").textContent = "";
    [$("lock").hidden, $("main").hidden, $("screens").hidden] = [true, false, health.task !== "events"];
    $("screens").querySelector("[href='#page']").hidden = !about.queries.includes("page");
    showHealth();
    openScreen();
    if (wasLocked) $("main").querySelector(".screen:not([hidden]) input")?.focus();
    watchSoon();
  },
  (message) => {
    $("alert").textContent = message;
    timer = setTimeout(start, RETRY_MS);
  },
);

$("lock").onsubmit = (event) => {
  event.preventDefault();
  [token, $("token").value] = [$("token").value.trim(), ""];
  start();
};
window.onhashchange = () => state && openScreen();
start();
