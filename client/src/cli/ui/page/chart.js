// Charts of samples over time: a small one for a row, and a large one for a card.

import { element, setText } from "./dom.js";
import { KEPT_MS, SAMPLE_INTERVAL_MS } from "./fleet.js";
import * as format from "./format.js";

// A chart's top is one of `steps`, or else a power of two from `least` up. So the noise of an idle
// sandbox does not fill the chart.
export const CPU = { key: "cpus", show: format.cpu, least: 1, steps: [0.1, 0.2, 0.5, 1] };
export const MEMORY = { key: "memory", show: format.size, least: 2 ** 24, steps: [] };

const SHORTEST_SPAN_MS = 60 * 1000;
// A longer time between two samples shows as a break in the line.
const LONGEST_STEP_MS = 3 * SAMPLE_INTERVAL_MS;

// An area under a line, in a box of 100 by 100 that is stretched to fit.
function plot() {
  const [node, area, line] = ["svg", "path", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  node.setAttribute("viewBox", "0 0 100 100");
  node.setAttribute("preserveAspectRatio", "none");
  node.setAttribute("aria-hidden", "true");
  area.classList.add("area");
  line.classList.add("line");
  node.append(area, line);

  function draw(points, key, { end, span, top }) {
    const runs = [];
    points.forEach((point, index) => {
      if (!(point.time - points[index - 1]?.time <= LONGEST_STEP_MS)) runs.push([]);
      const x = 100 - ((end - point.time) / span) * 100;
      const y = 100 - Math.min(point[key] / top, 1) * 100;
      runs.at(-1).push([x.toFixed(2), y.toFixed(1)]);
    });
    const closed = (run) => `M${run[0][0]},100L${run.join("L")}V100Z`;
    line.setAttribute("d", runs.map((run) => `M${run.join("L")}h0`).join(""));
    area.setAttribute("d", runs.map(closed).join(""));
  }
  return { node, draw };
}

function visiblePoints(samples, key, longestSpan) {
  const last = samples.at(-1)?.time ?? 0;
  const end = Date.now() - last > LONGEST_STEP_MS ? Date.now() : last;
  const points = samples.filter((each) => each[key] != null && each.time >= end - longestSpan);
  return { points, end, span: Math.max(SHORTEST_SPAN_MS, end - (points[0]?.time ?? end)) };
}

// The least round number that holds every point.
function topOf(points, { key, least, steps }) {
  const most = Math.max(...points.map((point) => point[key]), 0) * 1.05;
  return steps.find((step) => step >= most) ?? 2 ** Math.ceil(Math.log2(Math.max(most, least)));
}

export function sparkline(measure) {
  const { node, draw } = plot();
  node.classList.add("sparkline");
  function update(samples) {
    const view = visiblePoints(samples, measure.key, SHORTEST_SPAN_MS);
    draw(view.points, measure.key, { ...view, top: topOf(view.points, measure) });
  }
  return { node, update };
}

// Fills a card with the current figure and a chart. Pointing at the chart shows an earlier figure.
export function chart(card, measure) {
  const { key, show } = measure;
  const [figure, caption] = [element("b"), element("span")];
  const [topLabel, spanLabel] = [element("span", "top"), element("span")];
  const { node, draw } = plot();
  const cursor = element("i", "cursor");
  const box = element("div", "chart", topLabel, node, cursor);
  const axis = element("p", "axis", spanLabel, element("span", "", "now"));
  card.append(element("p", "figure", figure, caption), box, axis);

  let [view, pointer] = [null, null];
  function showFigure() {
    const { points, end, span } = view;
    const distance = (point) => Math.abs(point.time - (end - span * (1 - pointer)));
    const byDistance = pointer == null ? [] : points.toSorted((a, b) => distance(a) - distance(b));
    const [pointed] = byDistance;
    setText(figure, show(pointed ? pointed[key] : view.value));
    setText(caption, pointed ? `at ${format.clock(pointed.time)}` : view.caption);
    cursor.hidden = !pointed;
    if (pointed) cursor.style.left = `${100 - ((end - pointed.time) / span) * 100}%`;
  }
  function point(event) {
    const { left, width } = box.getBoundingClientRect();
    pointer = event.type === "pointerleave" ? null : (event.clientX - left) / width;
    if (view) showFigure();
  }
  box.addEventListener("pointermove", point);
  box.addEventListener("pointerleave", point);

  return ({ samples, value, limit, caption }) => {
    view = { ...visiblePoints(samples, key, KEPT_MS), value, caption };
    const top = Math.min(topOf(view.points, measure), limit ?? Infinity);
    draw(view.points, key, { ...view, top });
    box.classList.toggle("at-limit", top === limit);
    setText(topLabel, top === limit ? `${show(top)} limit` : show(top));
    setText(spanLabel, `${format.duration(Math.round(view.span / 10000) * 10)} ago`);
    showFigure();
  };
}
