// Building elements and spelling numbers. A string only ever becomes a text node.

// Controls, and characters that hide text or reorder it. Joiners stay, since emoji and some scripts need them.
const UNSEEN = /[^\P{Cc}\n\t]|[^\P{Cf}\u200c\u200d]|[\u2028\u2029]/gu;

function visible(text) {
  const code = (char) => char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (char) => `<U+${code(char)}>`);
}

function fill(element, parts) {
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node) element.append(part);
    else if (typeof part === "string") element.append(visible(part));
    else if (part && typeof part === "object") Object.entries(part).forEach((pair) => assign(element, ...pair));
  }
  return element;
}

function assign(element, name, value) {
  if (typeof value === "function") element.addEventListener(name, value);
  else if (value !== undefined && value !== null) element.setAttribute(name, visible(String(value)));
}

// h("p.note", { title: "…", click() {} }, "text", child). Parts that are no string, node or object are skipped.
function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), [classes.length && { class: classes.join(" ") }, parts]);
}

function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(element, [classes.length && { class: classes.join(" ") }, parts]);
}

function replace(element, ...parts) {
  element.replaceChildren();
  return fill(element, parts);
}

const number = (value) => value.toLocaleString("en-US");
const brief = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const shortId = (id) => id.slice(0, 8);
const tag = (text, tone = "plain") => h(`span.tag.${tone}`, text);
const dotted = (...parts) => parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

// A share is never rounded to none or to all.
function percent(share) {
  const whole = Math.round(100 * share);
  return whole === 0 && share > 0 ? "<1%" : whole === 100 && share < 1 ? ">99%" : `${whole}%`;
}

function points(share) {
  const size = Math.abs(100 * share);
  return `${share < 0 ? "−" : share > 0 ? "+" : ""}${size && size < 1 ? size.toPrecision(1) : Math.round(size)}`;
}

const section = (title, lead, ...parts) => h("section", h("h2", title), lead && h("p.lead", lead), parts);
const fold = (title, ...parts) => h("details", h("summary", title), parts);
const numeric = (...parts) => h("td.number", parts);

// A heading that starts with ">" is of a column of numbers.
function table(headings, ...body) {
  const heading = (text) => h(text.startsWith(">") ? "th.number" : "th", { scope: "col" }, text.replace(">", ""));
  return h("div.scrolls", h("table", h("thead", h("tr", headings.map(heading))), body));
}

// Puts the first items into `holder`, and gives a button that adds more.
function paged(holder, items, draw, first, step = 200) {
  let shown = 0;
  const button = h("button.more", { click: () => showUpTo(shown + step) });
  function showUpTo(count) {
    fill(holder, items.slice(shown, count).map(draw));
    shown = Math.max(shown, Math.min(count, items.length));
    button.hidden = shown === items.length;
    replace(button, `Show more (${number(items.length - shown)} left)`);
  }
  showUpTo(first);
  return Object.assign(button, { showUpTo });
}

function pagedTable(headings, items, draw, first = 12) {
  const body = h("tbody");
  return [table(headings, body), paged(body, items, draw, first)];
}
