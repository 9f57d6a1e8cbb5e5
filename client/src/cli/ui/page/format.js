// Numbers, times and states in words.

export const UNKNOWN = "–";

export function size(bytes) {
  if (bytes == null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const number = bytes / 1024 ** power;
  return `${Number(number.toFixed(number < 100 ? 1 : 0))} ${units[power]}`;
}

// Of one core, as `sandgate top` and `docker stats` count.
export function cpu(cpus) {
  return cpus == null ? UNKNOWN : `${Math.round(cpus * 100)}%`;
}

export function duration(seconds) {
  const [whole, floor] = [Math.max(0, Math.floor(seconds)), Math.floor];
  const pair = (large, unit, small, smallUnit) =>
    small ? `${large}${unit} ${small}${smallUnit}` : `${large}${unit}`;
  if (whole < 60) return `${whole}s`;
  if (whole < 600) return pair(floor(whole / 60), "m", whole % 60, "s");
  if (whole < 3600) return `${floor(whole / 60)}m`;
  if (whole < 86400) return pair(floor(whole / 3600), "h", floor(whole / 60) % 60, "m");
  return pair(floor(whole / 86400), "d", floor(whole / 3600) % 24, "h");
}

export const secondsUntil = (time) => (time ? (Date.parse(time) - Date.now()) / 1000 : null);

export const ago = (time) => (time ? `${duration(-secondsUntil(time))} ago` : UNKNOWN);

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

// With the day, unless that is today.
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date)}`;
}

export function sentence(words) {
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export const nameOf = (state) => state.name ?? state.id;

// A tone for the colour, and a text.
export function sandboxStatus({ status, stop_reason: reason }) {
  if (status === "running") return ["good", "Running"];
  if (status !== "stopped") return ["warning", sentence(status)];
  if (!reason || reason === "requested") return ["quiet", "Stopped"];
  const isExpected = ["expired", "idle", "parent_stopped"].includes(reason);
  return [isExpected ? "quiet" : "bad", `Stopped: ${reason.replaceAll("_", " ")}`];
}

export function exitStatus(exit) {
  if (!exit) return ["good", "Running"];
  if (exit.timed_out) return ["bad", "Timed out"];
  if (exit.out_of_memory) return ["bad", "Out of memory"];
  if (exit.cancelled) return ["quiet", "Cancelled"];
  return [exit.code === 0 ? "quiet" : "bad", `Exit ${exit.code}`];
}
