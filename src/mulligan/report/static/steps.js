// One event of an episode, with its marks.

const FOLDED_LENGTH = 700;
const FOLDED_LINES = 12;
const SPEAKERS = { system: "system", user: "user", assistant: "agent", tool: "result" };
const KINDS = {
  note: "only shown",
  interrupted: "never ran",
  aside: "the user's own; the agent never saw it",
};

function longText(text, selector = "div.text", length = FOLDED_LENGTH) {
  const start = text.slice(0, length).split("\n", FOLDED_LINES).join("\n");
  const element = h(selector, { dir: "auto" });
  if (text.length - start.length < 40) return fill(element, [text]);
  function click() {
    replace(element, { tabindex: -1 }, text).focus({ preventScroll: true });
  }
  return fill(element, [start, "… ", h("button.more", { click }, `Show all ${number(text.length)} characters`)]);
}

// `marks` may have a `diagnosis`, and words for the `loss` that the turn gets.
function stepItem(step, index, { diagnosis, loss }) {
  const speaker =
    step.kind === "result" ? "result" : step.kind === "aside" && step.calls ? "user" : SPEAKERS[step.role];
  const tags = [
    diagnosis && tag("first wrong turn", "bad"),
    loss && tag(loss, "good"),
    KINDS[step.kind] && tag(KINDS[step.kind]),
    step.author === "script" && step.kind === "action" && tag("scripted"),
    step.fault ? tag(`fault: ${words(step.fault)}`, "warn") : step.error && tag(step.error, "warn"),
    step.malformed && tag("unreadable call", "warn"),
  ].filter(Boolean);
  return h(
    ["li.step", speaker, step.kind, diagnosis && "wrong", loss && "trained"].filter(Boolean).join("."),
    h("div.speaker", h("span.index", String(index)), speaker),
    h(
      "div.said",
      tags.length && h("div.tags", tags),
      step.notes?.map((note) => longText(note, "div.text.loop")),
      step.reasoning && longText(step.reasoning, "div.text.reasoning"),
      step.text &&
        longText(
          step.text,
          speaker === "result" ? "div.text.code" : "div.text",
          speaker === "system" ? 140 : undefined,
        ),
      step.calls?.map((call) => longText(call, "div.text.code")),
      !(step.text || step.calls || step.tools) && h("span.quiet", "empty"),
      step.malformed && h("p.note", step.malformed),
      step.tools &&
        fold(
          counted(step.tools.length, "tool"),
          step.tools.map((tool) => longText(tool)),
        ),
      diagnosis && evidenceBox(diagnosis),
    ),
  );
}

function evidenceBox({ cause, status = "hypothesis", source = "rules", evidence, replay }) {
  const title = h("div", h("strong", words(cause)), h("span.quiet", ` ${status}, from ${source}`));
  return h("div.evidence", title, longText(evidence), replay && longText(replay));
}

function guidanceItem({ guidance, skill }) {
  const title = h(
    "div",
    h("strong", "Withheld guidance"),
    h("span.quiet", " never in the training text", skill && ` · ${skill}`),
  );
  return h("li.guidance", title, longText(guidance));
}
