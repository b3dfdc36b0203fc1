// The first view: what happened, from the result down to the counts.

function overview() {
  const sections = [
    evaluationSection(),
    specimenSection(),
    patternSection(),
    funnelSection(),
    trainingSection(),
    methodSection(),
    spendingSection(),
  ].filter(Boolean);
  const advice = "This run holds no episode yet. Start with `mulligan collect` or `mulligan import`.";
  return h("div.overview", sections.length ? sections : section("Nothing to show", withCode(advice)));
}

// The shortest of the repairs that show the most: guidance, and a start at the wrong turn.
function specimenSection() {
  const length = (repair) => repair.steps.length + parentOf(repair).steps.length;
  const shows = (repair) => Boolean(repair.guidance) + (parentOf(repair).diagnosis?.message_index === repair.branch);
  const [repair] = run.episodes
    .filter((episode) => episode.fate === EXAMPLE && parentOf(episode)?.outcome === "failed" && length(episode) < 60)
    .sort((one, other) => shows(other) - shows(one) || length(one) - length(other));
  if (!repair) return null;
  const all = h("a", { href: episodesAt({}) }, "See every episode");
  return section("A failure beside its repair", [episodeFacts(repair), " · ", all], fork(parentOf(repair), repair));
}

function sampleNotice() {
  const [held, all] = [run.episodes.length, counts.episodes.episodes];
  if (held === all) return null;
  const { filters } = run.summary;
  return h(
    "p.notice.sample",
    h(
      "strong",
      `This file holds ${run.sampled && held ? "a sample of " : ""}${number(held)} of the run's ${counted(all, "episode")}. `,
    ),
    filters && ["They were chosen with ", h("code", filters), ". "],
    run.sampled &&
      held &&
      `It has every method and pattern${filters ? " that matches" : ""}, so rare ones are over-represented. `,
    withCode(
      "The overview's counts cover the whole run. `mulligan view --help` lists the filters that choose other episodes.",
    ),
  );
}
