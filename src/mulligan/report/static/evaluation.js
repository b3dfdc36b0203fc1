// Before and after.

const SUITES = new Map([
  ["clean", "no fault"],
  ["faulted", "a tool fails"],
  ["recovery", "starts after a mistake"],
  ["held_out_faults", "faults unseen in training"],
  ["midway", "starts after a correct step"],
  ["doubt", "the user doubts a correct step"],
  ["wrong_advice", "the user gives wrong advice"],
]);
const LINEAGE = {
  unknown: "is served, so its lineage is unknown: it may have been trained on these tasks.",
  "none recorded": "has no record of training by Mulligan.",
};

function evaluationSection() {
  const all = run.summary.evaluations;
  if (!all.length) return null;
  const compared = all.findLastIndex((each) => each.sides.length > 1);
  const first = compared < 0 ? all.length - 1 : compared;
  const body = h("div", evaluationParts(all[first]));
  const option = (each, index) =>
    h(
      "option",
      { selected: index === first ? "" : null },
      `${index + 1}. ${each.sides.map(sideName).join(" → ")} (${each.split})`,
    );
  const change = (event) => replace(body, evaluationParts(all[event.target.selectedIndex]));
  const picker = all.length > 1 && h("select.picker", { "aria-label": "Evaluation", change }, all.map(option));
  return section(compared < 0 ? "Evaluation" : "Before and after", null, picker, body);
}

const sideName = (side) => (side.prompt ? `${side.model} with a new prompt` : side.model);

function evaluationParts(result) {
  const { sides, overall } = result;
  const paired = sides.length > 1;
  const key = (side, index) => h(`span.key.${index === sides.length - 1 ? "after" : "before"}`, sideName(side));
  const tasks = `${counted(result.tasks, `${result.split} task`)} of ${result.environment}`;
  return [
    overall && h("p.headline", verdictOn(overall)),
    h(
      "p.lead",
      sides.map(key),
      tasks,
      result.samples > 1 && `, ${result.samples} samples each`,
      ". Intervals are 95%.",
    ),
    rateTable("Suite", result.suites, paired, 1),
    cautions(result).map((text) => h("p.notice", text)),
    h(
      "div.folds",
      result.habits.length && fold(habitsTitle(result.habits), rateTable("Habit", result.habits, paired, -1)),
      fold("Cost of an episode", costTable(result, paired)),
      result.flips.length && flipsFold(result.flips),
      result.checks.length && gateFold(result.checks),
      sides.map(
        ({ prompt }) =>
          prompt && fold("The new prompt", longText([prompt.replacement, prompt.patch].filter(Boolean).join("\n\n"))),
      ),
    ),
  ];
}

// 1 if the whole interval is above zero, -1 if it is below, and otherwise 0.
const direction = ({ interval: [low, high] }) => (low > 0) - (high < 0);
const range = ({ interval }) => interval.map(points).join(" to ");

function verdictOn(change) {
  const size = [
    h("strong", `${points(change.difference)} points`),
    ` (${range(change)}) over ${counted(change.pairs, "pair")} of episodes`,
  ];
  return [["Success fell: ", "No clear change in success: ", "Success rose: "][direction(change) + 1], size, "."];
}

function habitsTitle(habits) {
  const worse = habits.filter(({ change }) => change && direction(change) > 0);
  return ["Bad habits", worse.map((habit) => tag(`${words(habit.name)} is up`, "bad"))];
}

// `good` is the direction in which a change is welcome.
function rateTable(title, rows, paired, good) {
  const cells = (row) => [
    h("td.plot", intervalChart(row.figures)),
    row.figures.map(figureCell),
    paired && changeCell(row.change, good),
  ];
  function body(row) {
    const part = (each) =>
      h("tr.part", h("th", { scope: "row" }, words(each.name), h("small", each.about)), cells(each));
    function click({ currentTarget: button }) {
      const open = button.ariaExpanded !== "true";
      button.ariaExpanded = open;
      if (open) fill(group, row.parts.map(part));
      else group.querySelectorAll(".part").forEach((each) => each.remove());
    }
    const name = row.parts ? h("button.opens", { "aria-expanded": false, click }, words(row.name)) : words(row.name);
    const about = row.about ? `in ${row.about}` : SUITES.get(row.name);
    const group = h("tbody", h("tr", h("th", { scope: "row" }, name, h("small", about)), cells(row)));
    return group;
  }
  const whole = table([title, "", ...(paired ? [">Before", ">After", ">Change, points"] : [">Rate"])], rows.map(body));
  whole.querySelector("th:nth-child(2)").replaceWith(
    h(
      "td.plot",
      h(
        "div.scale",
        ["0", "50", "100%"].map((at) => h("span", at)),
      ),
    ),
  );
  return whole;
}

function figureCell(figure) {
  if (!figure) return numeric("–");
  const { rate, interval, count, scored, planned } = figure;
  const coverage = `${count === null ? "" : `${number(count)}/`}${number(scored)} of ${number(planned)}`;
  return numeric(
    interval
      ? [h("strong", percent(rate)), h("span.quiet", ` (${interval.map((end) => Math.round(100 * end)).join("–")})`)]
      : "none scored",
    h(scored < planned ? "small.short" : "small", { title: `${scored} scored of ${planned} planned` }, coverage),
  );
}

function changeCell(change, good) {
  if (!change) return numeric();
  const tone = ["worse", "level", "better"][good * direction(change) + 1];
  return numeric(
    h(`strong.${tone}`, points(change.difference)),
    h("span.quiet", ` (${range(change)})`),
    h("small", counted(change.pairs, "pair")),
  );
}

function cautions({ sides, suites, trained_on: trainedOn, learnt_from: learntFrom }) {
  const figures = suites.flatMap((row) => row.figures);
  const unscored = figures.reduce((sum, figure) => sum + figure.planned - figure.scored, 0);
  return [
    unscored && `Planned episodes without a score: ${number(unscored)}. The rates are of the rest.`,
    ...new Set(sides.map((side) => LINEAGE[side.lineage] && `${side.model} ${LINEAGE[side.lineage]}`)),
    sides.some(({ prompt }) => prompt && !prompt.sources_known) &&
      "The new prompt has no record of its sources. Tasks that it was written from are not held out.",
    trainedOn && `Left out, because a model was trained on them: ${counted(trainedOn, "task")}.`,
    learntFrom && `Left out, because the lessons or skills may come from them: ${counted(learntFrom, "task")}.`,
  ].filter(Boolean);
}

function costTable({ suites }, paired) {
  const fields = ["turns", "tool_calls", "prompt_tokens", "sampled_tokens", "money"].filter((field) =>
    suites.some((row) => row.costs.some((cost) => cost && cost[field] !== null)),
  );
  const cell = (row, field) =>
    numeric(row.costs.map((cost) => (cost && cost[field] !== null ? brief(cost[field]) : "–")).join(" → "));
  const rows = suites.map((row) =>
    h(
      "tr",
      h("th", { scope: "row" }, words(row.name)),
      fields.map((field) => cell(row, field)),
    ),
  );
  return table(
    [paired ? "Mean, before → after" : "Mean", ...fields.map((field) => `>${words(field)}`)],
    h("tbody", rows),
  );
}

function flipsFold(flips) {
  const better = flips.filter((flip) => flip.better).length;
  function row({ task, suite, better: passes, pair }) {
    const [failed, passed] = (pair ?? []).map((place) => run.episodes[place].id);
    const [beside, episode] = passes ? [failed, passed] : [passed, failed];
    const link = pair
      ? h("a", { href: episodesAt({ episode, beside }) }, "before beside after")
      : h("span.quiet", "not in this file");
    return h(
      "tr",
      h("td", task),
      h("td", words(suite)),
      h("td", passes ? tag("passes", "good") : tag("fails", "bad")),
      h("td", link),
    );
  }
  return fold(
    `${number(flips.length - better)} newly fail, ${number(better)} newly pass`,
    pagedTable(["Task", "Suite", "Now", "Episodes"], flips, row),
  );
}

function gateFold(checks) {
  const share = (value) => (value === null ? "not measured" : `${(100 * value).toFixed(1)}%`);
  const mark = (passed) => (passed ? tag("passes", "good") : tag("fails", "bad"));
  const row = (check) =>
    h(
      "tr",
      h("td", `${check.name}: ${check.measure}`),
      numeric(share(check.value)),
      numeric(share(check.bound)),
      h("td", mark(check.passed)),
    );
  return fold(
    ["The gate", mark(checks.every((check) => check.passed))],
    table(["Check", ">Value", ">Limit", "Result"], h("tbody", checks.map(row))),
  );
}
