// The columns of the list of sandboxes, and one row of it.

import { CPU, sparkline } from "./chart.js";
import { element, meter, setLongText, setMeter, setStatus, setText } from "./dom.js";
import * as format from "./format.js";

const LITTLE_TIME_SECONDS = 300;

// `by` gives the value to sort by. The first click puts the least first.
export const COLUMNS = [
  { title: "Name", by: ({ state }) => format.nameOf(state) },
  { title: "Status", by: ({ state }) => (state.status === "running" ? "" : state.status) },
  { title: "Owner", by: ({ state }) => state.owner },
  { title: "CPU", by: ({ current }) => -Math.round((current?.cpus ?? -1) * 100), negated: true },
  { title: "Memory", by: ({ current }) => -(current?.memory ?? -1), negated: true },
  { title: "Time left", by: ({ state }) => Date.parse(state.expires_at) || Infinity },
];

export function createRow({ id }) {
  const [name, image] = [element("b"), element("small")];
  const [status, owner, timeLeft] = [element("span", "status"), element("span"), element("span")];
  const [cpu, cpuLine] = [element("span"), sparkline(CPU)];
  const [memory, memoryLimit, memoryMeter] = [element("span"), element("small"), meter()];
  const cells = [
    element("div", "name", name, image),
    element("div", "", status),
    element("div", "", owner),
    element("div", "cpu", cpu, cpuLine.node),
    element("div", "memory", element("span", "", memory, memoryLimit), memoryMeter),
    element("div", "", timeLeft),
  ];
  for (const cell of cells) cell.role = "gridcell";
  const node = Object.assign(element("div", "row", ...cells), { id: `row-${id}`, role: "row" });

  function update({ state, samples, current }) {
    const limit = state.limits?.memory_bytes;
    node.classList.toggle("inactive", state.status !== "running");
    setLongText(name, format.nameOf(state));
    setLongText(image, state.spec?.image ?? "");
    setStatus(status, ...format.sandboxStatus(state));
    setLongText(owner, state.owner);
    setText(cpu, format.cpu(current?.cpus));
    cpuLine.update(samples);
    setText(memory, format.size(current?.memory));
    setText(memoryLimit, current && limit ? ` of ${format.size(limit)}` : "");
    setMeter(memoryMeter, current?.memory / limit);
    const seconds = format.secondsUntil(state.expires_at);
    setText(timeLeft, seconds == null ? format.UNKNOWN : format.duration(seconds));
    timeLeft.classList.toggle("soon", seconds != null && seconds < LITTLE_TIME_SECONDS);
  }
  return { node, update };
}
