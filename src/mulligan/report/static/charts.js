// Inline SVG. Every chart repeats figures that are written beside it.

const across = (share) => `${(100 * share).toFixed(2)}%`;

// One line for each side: the rate as a dot, on its interval.
function intervalChart(figures) {
  const grid = [0, 0.25, 0.5, 0.75, 1].map((at) => svg("line.grid", { x1: across(at), x2: across(at), y2: "100%" }));
  const marks = figures.map((figure, index) => {
    if (!figure?.interval) return null;
    const y = figures.length === 1 ? 16 : 10 + 12 * index;
    const [x1, x2] = figure.interval.map(across);
    const side = index === figures.length - 1 ? "after" : "before";
    return svg(
      `g.${side}`,
      svg("line", { x1, x2, y1: y, y2: y }),
      svg("circle", { cx: across(figure.rate), cy: y, r: 4 }),
    );
  });
  return svg("svg.intervals", { height: 32, "aria-hidden": true }, grid, marks);
}

// Parts are [count, tone], laid end to end on a track that stands for `whole`.
function bar(whole, ...parts) {
  let start = 0;
  const pieces = parts.map(([count, tone]) => {
    const share = count / (whole || 1);
    const piece = svg(`rect.${tone}`, { x: across(start), width: across(share), height: "100%" });
    start += share;
    return piece;
  });
  return svg("svg.bar", { "aria-hidden": true }, pieces);
}

function lineChart({ name, points: series }) {
  const [width, height, left, top, bottom] = [300, 116, 46, 8, 20];
  const values = series.map(([, value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const [first, last] = [series[0][0], series.at(-1)[0]];
  const x = (step) => left + ((width - left - 6) * (step - first)) / (last - first || 1);
  const y = (value) => top + (height - top - bottom) * (high === low ? 0.5 : (high - value) / (high - low));
  const level = (value) => [
    svg("line.grid", { x1: left, x2: width - 6, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 3, "text-anchor": "end" }, axisNumber(value)),
  ];
  return svg(
    "svg.curve",
    { viewBox: `0 0 ${width} ${height}`, role: "img" },
    {
      "aria-label": `${words(name)}, from ${brief(values[0])} at step ${first} to ${brief(values.at(-1))} at step ${last}`,
    },
    [...new Set([low, high])].map(level),
    svg("text", { x: left, y: height - 4 }, `step ${number(first)}`),
    svg("text", { x: width - 6, y: height - 4, "text-anchor": "end" }, number(last)),
    svg("polyline", {
      points: series.map(([step, value]) => `${x(step).toFixed(1)},${y(value).toFixed(1)}`).join(" "),
    }),
    svg("circle", { cx: x(last), cy: y(values.at(-1)), r: 2.5 }),
  );
}

function axisNumber(value) {
  const size = Math.abs(value);
  return size && (size < 0.01 || size >= 1e5) ? value.toExponential(1) : brief(value);
}
