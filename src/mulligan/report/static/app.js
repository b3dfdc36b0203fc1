// The frame, the keys, and going from one address to another.

const views = {};
const main = h("main");
const tabs = {
  overview: h("a", { href: "#" }, "Overview"),
  episodes: h("a", { href: episodesAt({}) }, "Episodes"),
};
const inEpisodes = (act) => () => currentPlace().view === "episodes" && act(views.browser);
const KEYS = [
  ["o", "Overview", () => (location.hash = "")],
  ["e", "Episodes", () => go({})],
  ["/", "Search", focusSearch],
  ["j", "Next episode", inEpisodes((browser) => browser.move(1))],
  ["k", "Previous episode", inEpisodes((browser) => browser.move(-1))],
  ["l", "Next branch", inEpisodes((browser) => browser.moveBranch(1))],
  ["h", "Previous branch", inEpisodes((browser) => browser.moveBranch(-1))],
  ["t", "Light or dark", switchTheme],
  ["?", "These keys", () => help.showModal()],
];
const help = h(
  "dialog",
  { "aria-label": "Keys" },
  h("h2", "Keys"),
  h(
    "dl",
    KEYS.map(([key, meaning]) => [h("dt", h("kbd", key)), h("dd", meaning)]),
  ),
  h("button", { click: () => help.close() }, "Close"),
);

// Goes to the episodes, keeping whatever `changes` does not name.
function go(changes, { replacing = false } = {}) {
  history[replacing ? "replaceState" : "pushState"](null, "", episodesAt({ ...currentPlace(), ...changes }));
  render();
}

function render() {
  const place = currentPlace();
  const name = place.view === "episodes" || place.episode ? "episodes" : "overview";
  if (name === "episodes" && !place.view) return go({}, { replacing: true });
  const element = name === "episodes" ? (views.browser ??= new Browser()).element : (views.overview ??= overview());
  for (const [each, tab] of Object.entries(tabs)) tab.ariaCurrent = each === name ? "page" : null;
  if (!element.isConnected) replace(main, { class: `shows-${name}` }, sampleNotice(), element);
  if (name === "episodes") views.browser.show(place);
}

function focusSearch() {
  const hidden = !views.browser?.search.offsetParent;
  if (hidden) go({ episode: "", beside: "" });
  views.browser.search.focus();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
  if (event.target.matches("input, select")) {
    if (event.target.matches("input") && ["Enter", "Escape"].includes(event.key)) {
      event.preventDefault(); // Escape would empty the search
      event.target.blur();
    }
    return;
  }
  const act = KEYS.find(([key]) => key === event.key)?.[2];
  if (!act) return;
  event.preventDefault();
  act();
}

const totals = dotted(
  counted(counts.episodes.episodes, "episode"),
  counted(firsts.examples, "example"),
  run.redacted && "redacted",
);
const header = h(
  "header",
  h("h1", h("span.quiet", "Mulligan / "), run.summary.name),
  h("nav.tabs", { "aria-label": "Views" }, Object.values(tabs)),
  h("span.totals.quiet", totals),
  h("button", { click: switchTheme }, "Theme"),
  h("button.keys", { click: () => help.showModal() }, "Keys"),
);
document.title = visible(`${run.summary.name} · Mulligan`);
document.body.append(header, main, help);
addEventListener("hashchange", render);
addEventListener("keydown", onKey);
render();
