// The second view: search and filters, the list, and the chosen episode.

const FILTERS = {
  outcome: ["Outcome", words],
  method: ["Method", String],
  family: ["Family", String],
  fate: ["Fate", (fate) => (fate === EXAMPLE ? "accepted as an example" : words(fate))],
  pattern: ["Pattern", (index) => counts.patterns[index].pattern || words(counts.patterns[index].cause)],
};
const LISTED = 100;

// Steps are shared between episodes, so each is searched once.
let haystacks;
function matching(place) {
  const passes = (episode) =>
    Object.keys(FILTERS).every((name) => !place[name] || String(episode[name]) === place[name]);
  let found = run.episodes.filter(passes);
  for (const [, phrase, word] of (place.search ?? "").toLowerCase().matchAll(/"([^"]+)"|(\S+)/g)) {
    haystacks ??= {
      steps: run.steps.map(stepText),
      episodes: new Map(run.episodes.map((each) => [each, ownText(each)])),
    };
    const hits = haystacks.steps.map((text) => text.includes(phrase ?? word));
    found = found.filter(
      (each) => haystacks.episodes.get(each).includes(phrase ?? word) || each.steps.some((step) => hits[step]),
    );
  }
  return found;
}

const joined = (...texts) => texts.flat().filter(Boolean).join("\n").toLowerCase();
const stepText = (step) => joined(step.text, step.reasoning, step.calls, step.notes, step.fault);
function ownText({ id, task, family, method, variant, model, source, guidance, error, detail, diagnosis }) {
  return joined(
    id,
    task,
    family,
    method,
    variant,
    model,
    source,
    guidance,
    error,
    detail,
    diagnosis?.evidence,
    diagnosis?.pattern,
    diagnosis?.cause,
  );
}

class Browser {
  constructor() {
    const input = (event) =>
      go({ [event.target.name]: event.target.value, episode: "", beside: "" }, { replacing: true });
    this.search = h("input", {
      type: "search",
      name: "search",
      placeholder: "Search episodes  /",
      "aria-label": "Search episodes",
      input,
    });
    this.selects = Object.entries(FILTERS).map(([name, [label, spell]]) => {
      const values = [...new Set(run.episodes.map((episode) => episode[name]))].filter((value) => value !== undefined);
      values.sort((one, other) => (one < other ? -1 : 1));
      // The value is set as a property, since an attribute would have its control characters spelt out.
      const options = values.map((value) => Object.assign(h("option", spell(value).slice(0, 100)), { value }));
      return h(
        "select",
        { name, "aria-label": label, input },
        h("option", { value: "" }, `Any ${label.toLowerCase()}`),
        options,
      );
    });
    this.status = h("p.note", { role: "status" });
    this.list = h("div.list");
    this.detail = h("article.detail");
    const filters = h("div.filters", { role: "search" }, this.search, this.selects);
    this.element = h("div.browser", h("div.side", filters, this.status, this.list), this.detail);
  }

  show(place) {
    const controls = [this.search, ...this.selects];
    const query = Object.fromEntries(controls.map(({ name }) => [name, place[name] ?? ""]));
    for (const control of controls) if (control.value !== query[control.name]) control.value = query[control.name];
    if (address(query) !== this.query) this.showList(query);
    this.current = place.episode ? findEpisode(place.episode) : this.found[0];
    this.element.classList.toggle("reading", Boolean(place.episode));
    const back = h("a.back", { href: episodesAt(query) }, "← All episodes");
    const beside = place.beside && findEpisode(place.beside);
    replace(this.detail, back, this.current ? episodeView(this.current, beside) : absence(place.episode));
    this.markCurrent();
  }

  showList(query) {
    [this.query, this.found] = [address(query), matching(query)];
    const holder = h("nav", { "aria-label": "Episodes" });
    this.rows = holder.children;
    this.more = paged(holder, this.found, (episode) => listRow(episode, query), LISTED);
    replace(this.list, holder, this.more).scrollTop = 0;
    const clear = Object.values(query).some(Boolean) && h("a", { href: episodesAt({}) }, "Clear");
    replace(
      this.status,
      dotted(`${number(this.found.length)} of ${counted(run.episodes.length, "episode")} in this file`, clear),
    );
  }

  markCurrent() {
    const index = this.found.indexOf(this.current);
    this.list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.more.showUpTo(index + 1);
    this.rows[index]?.setAttribute("aria-current", "true");
    this.rows[index]?.scrollIntoView({ block: "nearest" });
    scrollTo(0, 0);
  }

  move(by) {
    const next = this.found[this.found.indexOf(this.current) + by];
    if (next) go({ episode: next.id, beside: "" }, { replacing: true });
  }

  moveBranch(by) {
    const branches = this.current ? descendants(rootOf(this.current)) : [];
    const next = branches.length && branches[branches.indexOf(pairFor(this.current)[1]) + by];
    if (next) go({ episode: next.id, beside: "" }, { replacing: true });
  }
}

function listRow(episode, query) {
  const asked = stepsOf(episode).find((step) => step.role === "user")?.text ?? episode.error ?? "";
  const isBranch = parentOf(episode) && !Object.values(query).some(Boolean);
  return h(
    isBranch ? "a.row.branched" : "a.row",
    { href: episodesAt({ ...query, episode: episode.id }) },
    h(
      "span.head",
      h("strong", episode.method),
      outcomeTag(episode),
      episode.fate === EXAMPLE && tag("example", "main"),
      h("span.id", shortId(episode.id)),
    ),
    !isBranch && h("span.asked", { dir: "auto" }, asked.slice(0, 120)),
  );
}

function absence(id) {
  if (!id) return h("p.lead", run.episodes.length ? "No episode in this file matches." : "This file holds no episode.");
  // Whoever made the link chose the id, so it is shown in a command only if it looks like one.
  const command = `mulligan view RUN --episode ${/^\w+$/.test(id) ? id : "ID"}`;
  return h(
    "p.notice",
    "That episode is not in this file. If it is in the run, ",
    h("code", command),
    " writes a report with it.",
  );
}
