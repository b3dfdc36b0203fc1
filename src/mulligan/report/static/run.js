// The run's content, and the address of each view. Fields that are at their default are absent from the JSON.

const run = JSON.parse(document.getElementById("content").textContent);
const { counts } = run.summary;
const byId = new Map(run.episodes.map((episode) => [episode.id, episode]));
const EXAMPLE = "example";
const ROLLOUT = "on_policy_rollout";

for (const episode of run.episodes) episode.branches = [];
for (const episode of run.episodes) byId.get(episode.parent)?.branches.push(episode);

const parentOf = (episode) => byId.get(episode.parent);
const stepsOf = (episode) => episode.steps.map((index) => run.steps[index]);
const descendants = (episode) => episode.branches.flatMap((branch) => [branch, ...descendants(branch)]);
const rootOf = (episode) => (parentOf(episode) ? rootOf(parentOf(episode)) : episode);
const depthOf = (episode) => (parentOf(episode) ? 1 + depthOf(parentOf(episode)) : 0);
const findEpisode = (id) => byId.get(id) ?? run.episodes.find((episode) => episode.id.startsWith(id));

function bestBranch(episode) {
  const all = descendants(episode);
  return all.find((each) => each.fate === EXAMPLE) ?? all.find((each) => each.outcome === "passed") ?? all[0];
}

const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
const episodesAt = (place) => address({ view: "episodes", ...place });

// A link to the episodes that pass a filter, if the file holds any.
const filterValues = new Map();
function filterLink(name, value, text) {
  if (!filterValues.has(name)) filterValues.set(name, new Set(run.episodes.map((episode) => String(episode[name]))));
  return filterValues.get(name).has(String(value))
    ? h("a", { href: episodesAt({ [name]: String(value) }) }, text)
    : text;
}
