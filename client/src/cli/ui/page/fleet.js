// The page's copy of all sandboxes and their recent samples.

import { call } from "./api.js";

export const SAMPLE_INTERVAL_MS = 2000;
export const KEPT_MS = 5 * 60 * 1000;

// By id: `{id, state, samples, current}`. `current` is unset if the sandbox gave no recent sample.
export const sandboxes = new Map();

let version = 0;

// Fetches what is new. Returns why the figures are stale, if they are.
export async function refresh() {
  const answer = await call("fleet", { since: version });
  // Over SSH, the samples' times are another machine's.
  const clockOffset = Date.now() - answer.now;
  const ids = new Set(answer.sandboxes.map(({ id }) => id));
  for (const id of sandboxes.keys()) if (!ids.has(id)) sandboxes.delete(id);

  for (const { id, state, samples, is_current } of answer.sandboxes) {
    const sandbox = sandboxes.get(id) ?? { id, samples: [] };
    sandboxes.set(id, sandbox);
    if (state) Object.assign(sandbox, { state, searchText: searchText(state) });
    for (const [time, cpus, memory, pids, disk] of samples) {
      sandbox.samples.push({ time: time + clockOffset, cpus, memory, pids, disk });
    }
    while (sandbox.samples[0]?.time < Date.now() - KEPT_MS) sandbox.samples.shift();
    const isLive = is_current && sandbox.state.status === "running";
    sandbox.current = isLive ? sandbox.samples.at(-1) : undefined;
  }
  version = answer.version;
  return answer.error;
}

function searchText({ id, name, owner, spec }) {
  const labels = Object.entries(spec?.labels ?? {}).map((label) => label.join("="));
  return [id, name, owner, spec?.image, ...labels].join("\n").toLowerCase();
}

// The sums of these sandboxes' samples, oldest first.
export function totals(chosen) {
  const byTime = new Map();
  for (const { samples } of chosen) {
    for (const { time, cpus, memory } of samples) {
      if (!byTime.has(time)) byTime.set(time, { time, cpus: null, memory: null });
      const total = byTime.get(time);
      if (cpus != null) total.cpus += cpus;
      if (memory != null) total.memory += memory;
    }
  }
  return [...byTime.values()].sort((a, b) => a.time - b.time);
}
