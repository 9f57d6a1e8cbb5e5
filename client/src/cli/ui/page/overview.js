// The view of all sandboxes: the filters, and the totals and list of those that match.

import { CPU, MEMORY, chart } from "./chart.js";
import { element, keyedList, meter, setLongText, setMeter, setNote, setText } from "./dom.js";
import { sandboxes, totals } from "./fleet.js";
import { grid } from "./grid.js";

const OWNERS_SHOWN = 3;

const byId = (id) => document.getElementById(id);
const [search, owner, status] = ["search", "owner", "state"].map(byId);
const list = grid(byId("grid"), (id) => (location.hash = `#/${id}`));
const [showCpu, showMemory] = [chart(byId("total-cpu"), CPU), chart(byId("total-memory"), MEMORY)];

const showOwnerOptions = keyedList(
  owner,
  (name) => name,
  (name) => ({ node: Object.assign(element("option", "", name || "Any owner"), { value: name }) }),
);

const showOwnerCounts = keyedList(
  byId("owners"),
  ({ name }) => name,
  () => {
    const [label, bar, number] = [element("span"), meter(), element("span", "number")];
    function update({ name, count, share }) {
      setLongText(label, name);
      setMeter(bar, share);
      setText(number, count);
    }
    return { node: element("li", "", label, bar, number), update };
  },
);

function matching(all) {
  const words = search.value.toLowerCase().split(/\s+/);
  return all.filter(
    ({ state, searchText }) =>
      (!owner.value || state.owner === owner.value) &&
      (!status.value || state.status === status.value) &&
      words.every((word) => searchText.includes(word)),
  );
}

// Pairs of a key and its count, the most frequent first.
function countBy(items, keyOf) {
  const counts = new Map();
  for (const key of items.map(keyOf)) counts.set(key, (counts.get(key) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1] || a[0].localeCompare(b[0]));
}

function showSummary(shown) {
  const running = shown.filter(({ state }) => state.status === "running" && !state.parent_id);
  const others = countBy(shown, ({ state }) => state.status).filter(([key]) => key !== "running");
  setText(byId("running-count"), running.length);
  setText(
    byId("other-counts"),
    ["running", ...others.map(([key, n]) => `${n} ${key}`)].join(" · "),
  );
  const owners = countBy(running, ({ state }) => state.owner).slice(0, OWNERS_SHOWN);
  showOwnerCounts(owners.map(([name, count]) => ({ name, count, share: count / running.length })));

  const samples = totals(shown);
  const sum = (key) => {
    const known = shown.map(({ current }) => current?.[key]).filter((value) => value != null);
    return known.length > 0 || running.length === 0 ? known.reduce((a, b) => a + b, 0) : null;
  };
  showCpu({ samples, value: sum("cpus"), caption: "of one core" });
  showMemory({ samples, value: sum("memory"), caption: "in use" });
}

function update() {
  const all = [...sandboxes.values()];
  // The chosen owner stays an option, even once its last sandbox is gone.
  const owners = new Set(["", owner.value, ...all.map(({ state }) => state.owner)]);
  showOwnerOptions([...owners].sort());
  const shown = matching(all);
  showSummary(shown);
  list.show(shown);
  const empty =
    all.length > 0 ? "No sandbox matches." : "No sandboxes yet. Try: sandgate create IMAGE";
  setNote(byId("no-rows"), shown.length === 0 && empty);
}

export function open(signal) {
  byId("overview").hidden = false;
  document.title = "Sandgate";
  update();
  list.focus();
  addEventListener("keydown", onKey, { signal });
  signal.addEventListener("abort", () => (byId("overview").hidden = true));
  return update;
}

function onKey(event) {
  const isInSearch = event.target === search;
  if (event.key === "/" && !isInSearch) search.select();
  else if (["ArrowDown", "Enter"].includes(event.key) && isInSearch) list.focus();
  else return;
  event.preventDefault();
}

for (const control of [search, owner, status]) {
  control.addEventListener("input", () => {
    byId("grid").scrollTop = 0;
    update();
  });
}
