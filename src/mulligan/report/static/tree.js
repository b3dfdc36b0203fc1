// An episode as a tree: the history that two branches share, and then each beside the other.

const TONES = { passed: "good", failed: "bad", unscored: "plain" };
const MOST_BRANCHES = 12;

const outcomeTag = (episode) => tag(episode.outcome, TONES[episode.outcome]);

// The episode on the left, and the one beside it if there is any.
function pairFor(episode, beside) {
  if (beside) return [beside, episode];
  return parentOf(episode) ? [parentOf(episode), episode] : [episode, bestBranch(episode)];
}

function fork(left, right) {
  if (!right) return h("div.tree", branchHead(left), stepList(left, 0, left.steps.length, true), ending(left));
  let shared = 0;
  while (shared < Math.min(right.branch, right.steps.length) && left.steps[shared] === right.steps[shared]) shared++;
  const branch = (episode) =>
    h(
      `div.branch.${episode.outcome}`,
      branchHead(episode),
      stepList(episode, shared, episode.steps.length, true),
      ending(episode),
    );
  return h(
    "div.tree",
    shared && stepList(left, 0, shared, false),
    h(shared ? "div.fork.joined" : "div.fork", branch(left), branch(right)),
  );
}

// In a shared history the marks are those of the left branch, since the right one gets no loss before its branch point.
function stepList(episode, start, end, alone) {
  const trained = new Set(episode.trained);
  const lossOf = (step, index) => {
    if (trained.has(index)) return alone ? "gets loss" : `gets loss in ${episode.method} only`;
    return (
      alone && episode.fate === ROLLOUT && index >= episode.branch && step.author === "policy" && "scored by reward"
    );
  };
  const guidedAt = alone && episode.guidance ? Math.max(start, Math.min(episode.branch, end - 1)) : -1;
  const items = stepsOf(episode)
    .slice(start, end)
    .map((step, offset) => {
      const index = start + offset;
      const diagnosis = episode.diagnosis?.message_index === index && episode.diagnosis;
      return [
        index === guidedAt && guidanceItem(episode),
        stepItem(step, index, { diagnosis, loss: lossOf(step, index) }),
      ];
    });
  return h(
    "ol.steps",
    items.length ? items : [guidedAt >= 0 && guidanceItem(episode), h("li.note.nothing", "No further turn.")],
  );
}

function branchHead(episode) {
  const link = h("a.id", { href: episodesAt({ episode: episode.id }) }, shortId(episode.id));
  const facts = dotted(episode.variant && words(episode.variant), episode.model, episode.agent);
  return h(
    "div.head",
    h("strong", episode.method),
    outcomeTag(episode),
    fateTag(episode),
    h("span.quiet", { title: facts.join("") }, facts),
    link,
  );
}

function fateTag({ fate, outcome, scope }) {
  if (fate === EXAMPLE) return tag(`example, ${scope}`, "main");
  return fate && fate !== outcome && tag(fate === ROLLOUT ? "rollout" : `rejected: ${words(fate)}`);
}

function ending(episode) {
  const { stop_reason: stop, score, judged, labelled, fate, outcome } = episode;
  const verdict = dotted(
    `Stop reason: ${words(stop)}`,
    score !== undefined && `score ${brief(score)}`,
    judged && "by a model judge",
    labelled && "a label set the outcome",
  );
  const why = fate !== outcome && run.reasons[fate];
  return h(
    "div.ending",
    h("div", verdict),
    why && h("div", withCode(why)),
    [episode.error, episode.detail].map((text) => text && longText(text)),
  );
}

function episodeFacts(episode) {
  const { task, family, split, round, faults, source } = episode;
  return dotted(
    `task ${task}`,
    family,
    `${split} split`,
    round && `round ${round}`,
    faults && `fault: ${faults.join(", ")}`,
    source,
  );
}

// Every episode of the tree, to choose which one stands beside its parent.
function branchPicker(root, current) {
  const all = descendants(root);
  if (all.length < 2) return null;
  function chip(episode) {
    const link = {
      href: episodesAt({ ...currentPlace(), episode: episode.id, beside: "" }),
      "aria-current": episode === current,
    };
    return h(
      "a.chip",
      link,
      "› ".repeat(Math.min(depthOf(episode) - 1, 3)),
      episode.method,
      outcomeTag(episode),
      fateTag(episode),
    );
  }
  const holder = h("nav.chips", { "aria-label": "Branches" });
  return [holder, paged(holder, all, chip, Math.max(MOST_BRANCHES, all.indexOf(current) + 1))];
}

function episodeView(episode, beside) {
  const [left, right] = pairFor(episode, beside);
  return [
    h("h2", { tabindex: -1 }, "Episode ", h("code", shortId(episode.id))),
    h("p.lead", episodeFacts(episode)),
    !beside && branchPicker(rootOf(episode), right),
    fork(left, right),
  ];
}
