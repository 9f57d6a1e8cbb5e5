// The latest events of a sandbox's history, newest first.

import { call } from "./api.js";
import { element, keyedList, setLongText, setNote, setStatus, setText } from "./dom.js";
import * as format from "./format.js";

function toneOf({ kind, exit }) {
  if (["host_refused", "host_failed"].includes(kind)) return "bad";
  if (kind === "gap") return "warning";
  if (["created", "started", "adopted"].includes(kind)) return "good";
  return exit ? format.exitStatus(exit)[0] : "quiet";
}

function createRow() {
  const [time, kind] = [element("td"), element("span", "status")];
  const [summary, identity] = [element("td"), element("td")];
  function update({ event }) {
    setText(time, format.clock(event.time));
    setStatus(kind, toneOf(event), format.sentence(event.kind.replaceAll("_", " ")));
    setText(summary, event.summary);
    setLongText(identity, event.identity ?? format.UNKNOWN);
  }
  return { node: element("tr", "", time, element("td", "", kind), summary, identity), update };
}

// Returns a function that fetches the events again.
export function historyTable(part, id, signal) {
  const table = part("history");
  const showRows = keyedList(table.tBodies[0], ({ index }) => index, createRow);
  let isRefused = false;
  return async (state) => {
    // Asking again would only fill the audit log with refusals.
    if (isRefused) return;
    const since = Math.floor(Date.parse(state?.created_at) / 1000) - 1 || 0;
    try {
      const { events, has_more } = await call("history", { id, since_seconds: since }, signal);
      showRows(events.map((event, index) => ({ event, index })));
      table.parentElement.hidden = events.length === 0;
      const more = has_more && `For older events, run: sandgate history ${id}`;
      setNote(part("history-note"), events.length === 0 ? "No events." : more);
    } catch (error) {
      isRefused = ["CAPABILITY_MISSING", "UNSUPPORTED"].includes(error.reason);
      setNote(part("history-note"), format.sentence(error.message));
    }
  };
}
