// Training curves, and what the models were asked for.

const FIRST_CURVES = 3;

function trainingSection() {
  const { trainings } = run.summary;
  return trainings.length && section("Training", null, h("div.trainings", trainings.map(trainingCard)));
}

function trainingCard(job) {
  const facts = dotted(
    `from ${job.base}`,
    counted(job.steps, "step"),
    job.trained_tokens && `${number(job.trained_tokens)} trained tokens`,
    job.seconds && `${(job.seconds / 60).toFixed(1)}\u00a0min`,
  );
  const [first, rest] = [job.curves.slice(0, FIRST_CURVES), job.curves.slice(FIRST_CURVES)];
  return h(
    first.length > 1 ? "article.whole" : "article",
    h("h3", job.name, tag(job.objective.toUpperCase())),
    h("p.note", facts),
    h("div.trainings", first.map(curveFigure)),
    rest.length && fold(`${number(rest.length)} more`, h("div.trainings", rest.map(curveFigure))),
  );
}

function curveFigure(curve) {
  const caption = h(
    "figcaption",
    words(curve.name),
    curve.points.length &&
      h("span.quiet", ` ends at ${axisNumber(curve.points.at(-1)[1])}`, curve.smoothed && ", smoothed"),
    curve.not_finite && tag(`not finite at ${counted(curve.not_finite, "step")}`, "bad"),
  );
  return h("figure", caption, curve.points.length && lineChart(curve));
}

function spendingSection() {
  const { spending } = run.summary;
  const row = ({ stage: name, role, model, usage, cost }) =>
    h(
      "tr",
      [name, role, model].map((text) => h("td", text)),
      [usage.calls, usage.prompt_tokens, usage.sampled_tokens].map((count) => numeric(number(count ?? 0))),
      numeric(cost === undefined ? "–" : brief(cost)),
    );
  const headings = ["Stage", "Role", "Model", ">Calls", ">Prompt tokens", ">Sampled tokens", ">Cost"];
  return spending.length && section("Model calls", null, pagedTable(headings, spending, row));
}
