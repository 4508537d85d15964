"use strict";
// What every screen uses: asking the server, and drawing. Users' text only ever becomes textContent.

const PATIENCE_MS = 30000;
const $ = (id) => document.getElementById(id);
let health, about, state, token = sessionStorage.getItem("thali token") ?? "";

class Unreachable extends Error {}
class Locked extends Error {}
const isLost = (error) => error instanceof Unreachable || error instanceof Locked;

// Integer ids are kept as written: past 2^53, a JavaScript number would name another item.
const exactIds = (key, value, context) =>
  ["item", "target", "node"].includes(key) && typeof value === "number" ? context?.source ?? String(value) : value;

async function request(path, body) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token)); // a header holds bytes
  const headers = { ...(token && { Authorization: `Bearer ${bytes}` }), ...(body && { "Content-Type": "application/json" }) };
  const options = { headers, signal: AbortSignal.timeout(PATIENCE_MS) };
  let response, answer;
  try {
    response = await fetch(path, body ? { ...options, method: "POST", body: JSON.stringify(body) } : options);
    answer = JSON.parse(await response.text(), exactIds);
  } catch {
    throw new Unreachable();
  }
  if (response.ok) return answer;
  if (response.status === 401) throw new Locked();
  throw answer?.detail?.[0]?.msg ? new Error(answer.detail[0].msg) : new Unreachable(); // else a proxy's answer
}

// A trial must not count as a list that a customer was shown.
const trial = (query, body) => request(query, about.live ? { ...body, log: false, viewer: "thali-trial-lists" } : body); // no variant: the reasons are the model's
const rowsOf = async (query, body) => (await trial(query, body)).results;

const labelOf = (row) => row.name ?? row.item ?? row.target ?? row.node;
const entryOf = (row) => ({ id: row.item ?? row.target, label: labelOf(row) });
const percent = (chance) => (chance > 0 && chance < 0.0001 ? "<0.01%" : `${+(100 * chance).toPrecision(2)}%`);
const whole = (count) => Math.round(count).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const text = (tag, className, textContent) => element(tag, { className, textContent });

// The second click of a double click would land on whatever has moved into the button's place.
const button = (verb, label, act) =>
  element("button", { textContent: verb, ariaLabel: `${verb} ${label}`, ariaDisabled: String(!act), onclick: (event) => event.detail < 2 && act?.() });

function line({ id, label, reasons = [] }, ...controls) {
  const words = element("div", {}, element("span", { className: "label", textContent: label }));
  if (id !== undefined && id !== label) words.append(element("span", { className: "id soft", textContent: id }));
  const why = reasons.length ? [element("p", { className: "reason soft", textContent: reasons.join(". ") })] : [];
  return element("li", {}, words, ...controls, ...why);
}

// Replaces a list's rows. If the focus was in it, it goes to the control that takes the same place, else elsewhere.
function refill(list, rows, otherwise = $("search")) {
  const controls = () => [...list.querySelectorAll("button, select, summary, [tabindex]")], place = controls().indexOf(document.activeElement);
  list.replaceChildren(...rows);
  if (place >= 0) (controls()[place] ?? controls().at(-1) ?? otherwise).focus({ preventScroll: true });
}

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

function remember() {
  sessionStorage.setItem(`thali ${health.task}`, JSON.stringify(state));
}
