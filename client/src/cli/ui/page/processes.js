// Every process in a sandbox, those with the most memory first.

import { element, keyedList, setLongText, setNote, setText } from "./dom.js";
import * as format from "./format.js";

const MAX_SHOWN = 100;

function createRow() {
  const [pid, cpuTime, memory] = [1, 2, 3].map(() => element("td", "number"));
  const [command, user, tag] = [
    element("code"),
    element("td"),
    element("span", "tag", "background"),
  ];
  const commandCell = element("td", "", element("div", "", command, tag));
  function update(process) {
    setText(pid, process.pid);
    setLongText(command, process.command);
    tag.hidden = !process.background;
    setLongText(user, process.user);
    setText(cpuTime, `${Number(process.cpu_seconds).toFixed(1)}s`);
    setText(memory, format.size(process.memory_bytes));
  }
  return { node: element("tr", "", pid, commandCell, user, cpuTime, memory), update };
}

function noteOn({ os_processes: processes, omitted }) {
  if (!processes) return "This sandbox's guest is of an older release, which lists only commands.";
  if (processes.length === 0) return "Nothing is running.";
  const more = Math.max(0, processes.length - MAX_SHOWN) + omitted;
  return more > 0 && `${more} more have less memory.`;
}

// Returns a function that takes a listing, or the problem that prevented one.
export function processTable(part) {
  const table = part("processes");
  const showRows = keyedList(table.tBodies[0], ({ pid }) => pid, createRow);
  return (listing, problem) => {
    const processes = listing?.os_processes ?? [];
    showRows(processes.toSorted((a, b) => b.memory_bytes - a.memory_bytes).slice(0, MAX_SHOWN));
    table.parentElement.hidden = processes.length === 0;
    setNote(part("processes-note"), listing ? noteOn(listing) : problem);
  };
}
