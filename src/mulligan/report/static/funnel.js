// Failure patterns, and the way from failures to examples.

const firsts = counts.first_attempts;

function patternSection() {
  const { patterns, undiagnosed } = counts;
  if (!patterns.length && !undiagnosed) return null;
  const size = (each) => each.failures + each.suspects;
  const suspects = patterns.some((each) => each.suspects);
  const row = ([index, each]) =>
    h(
      "tr",
      h("td.wide", filterLink("pattern", index, each.pattern || words(each.cause)), h("small", words(each.cause))),
      h(
        "td.plot",
        bar(
          size(patterns[0]),
          [each.repaired, "good"],
          [each.failures - each.repaired, "bad"],
          [each.suspects, "unknown"],
        ),
      ),
      [each.failures, suspects && each.suspects, each.verified, each.repaired].map(
        (n) => n !== false && numeric(number(n)),
      ),
    );
  const headings = ["Pattern", "", ">Failures", suspects && ">No outcome", ">Verified", ">Repaired"].filter(
    (text) => text !== false,
  );
  return section(
    "Failure patterns",
    patterns.length && [
      "Each failure by its first wrong turn. A diagnosis that is not verified is a hypothesis. ",
      h("span.legend", tag("repaired", "good"), " ", tag("not repaired", "bad"), " ", suspects && tag("no outcome")),
    ],
    patterns.length && pagedTable(headings, [...patterns.entries()], row, 8),
    undiagnosed &&
      h("p.notice", withCode(`Not diagnosed yet: ${counted(undiagnosed, "failure")}. Run \`mulligan diagnose\`.`)),
  );
}

function funnelSection() {
  if (!firsts.candidates && !firsts.outcomes.episodes) return null;
  return section(
    "From failures to examples",
    "Every candidate ends as an example or as a named rejection.",
    h("div.halves", firsts.outcomes.episodes && failureFunnel(), firsts.candidates && candidateFunnel()),
    h("h3", "By family"),
    pagedTable(
      ["Family", "", ">First attempts", ">Passed", ">Repaired", ">Examples", ">Retention", "Rejections"],
      counts.families,
      familyRow,
    ),
    h(
      "p.note",
      "Retention is the share of a family's candidates that are examples. Where it is uneven, the examples have another mix than the tasks.",
    ),
  );
}

function stage(name, count, whole, tone, about) {
  return h(
    "tr",
    h("th", { scope: "row" }, name, about && h("small", withCode(about))),
    h("td.plot", bar(whole, [count, tone])),
    numeric(number(count)),
  );
}

function failureFunnel() {
  const { episodes, failed, unscored } = firsts.outcomes;
  const stages = [
    stage("First attempts", episodes, episodes, "unknown", unscored && `${number(unscored)} without a score`),
    stage("Failed", failed, episodes, "bad"),
    stage("A repair was tried", firsts.tried, episodes, "main"),
    stage("A repair passed", firsts.mended, episodes, "main"),
    stage("A repair became an example", firsts.repaired, episodes, "good"),
  ];
  return h("div", h("h3", "Failures"), h("table", h("tbody", stages)));
}

function candidateFunnel() {
  const { candidates, examples, rejections } = firsts;
  const rejected = ([reason, count]) =>
    stage(filterLink("fate", reason, words(reason)), count, candidates, "unknown", run.reasons[reason]);
  const rows = [
    stage(filterLink("fate", EXAMPLE, "Accepted as examples"), examples, candidates, "good"),
    rejections.map(rejected),
  ];
  return h("div", h("h3", counted(candidates, "candidate")), h("table", h("tbody", rows)));
}

const examplesCell = (group) =>
  numeric(group.candidates && [number(group.examples), h("span.quiet", ` of ${number(group.candidates)}`)]);
const rejectionsCell = (group) =>
  h("td.quiet.reasons", group.rejections.map(([reason, n]) => `${words(reason)} ${number(n)}`).join(", "));

function familyRow(family) {
  const { episodes, passed } = family.outcomes;
  return h(
    "tr",
    h("th", { scope: "row" }, filterLink("family", family.name, family.name)),
    h("td.plot", bar(family.candidates, [family.examples, "good"])),
    [episodes, passed, family.repaired].map((count) => numeric(number(count))),
    examplesCell(family),
    numeric(family.candidates ? h("strong", percent(family.examples / family.candidates)) : "–"),
    rejectionsCell(family),
  );
}

function methodSection() {
  function row(method) {
    const { episodes, passed, failed, unscored } = method.outcomes;
    return h(
      "tr",
      h("th", { scope: "row" }, filterLink("method", method.name, method.name)),
      h("td.plot", bar(episodes, [passed, "good"], [failed, "bad"], [unscored, "unknown"])),
      [passed, failed, unscored].map((count) => numeric(number(count))),
      examplesCell(method),
      rejectionsCell(method),
    );
  }
  const headings = ["Method", "", ">Passed", ">Failed", ">Unscored", ">Examples", "Rejections"];
  return counts.methods.length && section("Episodes by method", null, pagedTable(headings, counts.methods, row, 20));
}
