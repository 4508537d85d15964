// The form that turns the item table's columns into list options.

const SIGNS = {
  text: { "=": "is", "!=": "is not", at_most: "at most" },
  number: { "<": "is below", "<=": "is up to", ">": "is above", ">=": "is at least", "=": "is", "!=": "is not", boost: "boosts the item" },
  date: { "<": "is before", ">=": "is on or after" },
};
const activeRules = () => (view().listsSources ? [] : state.rules);

function ruleArguments(rules = activeRules()) {
  const where = new Map(), limits = new Map();
  let boost = null;
  for (const { column, sign, value } of rules) {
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
  const placeholder = isCount ? "of each value" : column.kind === "number" ? "A number" : "A value";
  Object.assign($("value"), { value: "", placeholder, min: isCount ? 0 : "", hidden: isBoost, disabled: isBoost });
  $("value").type = isCount ? "number" : column.kind === "date" ? "date" : "text";
  refuseRule("");
  $("values").replaceChildren(...(isCount ? [] : column.values).map((value) => new Option(value)));
}

// People type a price as they read it: "£2", "2,50 €" or "1,200".
function typedNumber(typed) {
  const truth = { yes: 1, true: 1, no: 0, false: 0 }[typed.trim().toLowerCase()];
  const bare = typed.replace(/[\p{Sc}\s]|^[A-Z]{3}(?![A-Za-z])|(?<![A-Za-z])[A-Z]{3}$/gu, "");
  const plain = /,(\d{1,2}|\d{4,})$|^0,/.test(bare) ? bare.replaceAll(".", "").replace(",", ".") : bare.replaceAll(",", "");
  return typeof truth === "number" ? truth : plain ? Number(plain) : NaN;
}

// A rule is tried before it is kept, so that a refused one takes nothing away.
async function addRule(event) {
  event.preventDefault();
  const [column, sign, typed] = ["column", "sign", "value"].map((id) => $(id).value);
  const isNumber = about.columns[$("column").selectedIndex].kind === "number" && sign !== "boost";
  const value = isNumber ? typedNumber(typed) : typed;
  if (isNumber && !Number.isFinite(value)) return refuseRule(`“${typed}” is not a number. Type one such as 2.50.`);
  const label = sign === "at_most" ? `At most ${typed} of each ${column}` : `${column} ${$("sign").selectedOptions[0].text} ${typed}`;
  const replaced = (old) => old.sign === sign && (sign === "boost" || (old.column === column && (!["=", "!="].includes(sign) || old.value === value)));
  const withRule = () => [...state.rules.filter((old) => !replaced(old)), { column, sign, value, label }];
  const [query, body] = view().ask(choice()) ?? [];
  try {
    if (query) await trial(query, { ...body, ...ruleArguments(withRule()), n: 1 });
  } catch (error) {
    return fail(error, (message) => refuseRule(`That rule was not added. ${message}`));
  }
  if ($("value").value === typed) $("value").value = "";
  refuseRule("");
  change(() => (state.rules = withRule()));
}

function refuseRule(message) {
  $("refusal").textContent = message;
  $("value").ariaInvalid = String(Boolean(message));
}

$("column").onchange = () => showRuleForm();
$("sign").onchange = () => showRuleForm({ keepSign: true });
$("rule").onsubmit = addRule;
