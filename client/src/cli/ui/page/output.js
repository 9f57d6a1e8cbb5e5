// Follows the end of a command's output.

import { stream } from "./api.js";
import { element, setText } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./poll.js";
import { terminalText } from "./text.js";

// How much the pane holds, and how far behind the command it may fall.
const TAIL_BYTES = 64 * 1024;
// Then the stream pauses and skips ahead, so that a flood of output cannot freeze the page.
const MAX_BYTES_PER_STREAM = 1024 * 1024;
const MAX_EVENTS_PER_STREAM = 2000;
// Short lines cost the browser more than their bytes suggest.
const MAX_LINES = 2000;
const BLOCK_LENGTH = 4096;

// `latestEnd` gives the offset at which the output was last known to end.
export function followOutput(pane, target, latestEnd, viewSignal) {
  const write = writer(pane, viewSignal);
  const ended = new AbortController();
  const signal = AbortSignal.any([viewSignal, ended.signal]);
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  let offset = 0;

  async function work() {
    const start = Math.max(offset, latestEnd() - TAIL_BYTES);
    if (start > offset) write("notice", `${format.size(start - offset)} left out`);
    offset = start;
    // A browser has only six connections for all tabs, so a hidden tab gives its own up.
    const hidden = new AbortController();
    addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      const either = AbortSignal.any([signal, hidden.signal]);
      let count = 0;
      for await (const event of stream("output", { ...target, offset }, either)) {
        if (event.exit) {
          write("notice", format.exitStatus(event.exit)[1]);
          return ended.abort();
        }
        if (event.gap) write("notice", `${format.size(event.gap)} left out`);
        if (event.data) {
          const bytes = Uint8Array.from(atob(event.data), (byte) => byte.charCodeAt(0));
          write(event.channel, decoders[event.channel].decode(bytes, { stream: true }));
        }
        offset = event.end;
        if (offset - start > MAX_BYTES_PER_STREAM || ++count === MAX_EVENTS_PER_STREAM) return;
      }
    } finally {
      hidden.abort();
    }
  }

  // The list of commands shows any problem that may pass.
  function onError({ reason, message }) {
    if (!["PROCESS_NOT_FOUND", "SANDBOX_NOT_FOUND", "SANDBOX_NOT_RUNNING"].includes(reason)) return;
    write("notice", format.sentence(message));
    ended.abort();
  }
  poll({ signal, milliseconds: 1000, work, onError });
}

// Returns a function that appends to the pane. The pane changes at most once a frame.
function writer(pane, signal) {
  const blocks = [];
  let frame = null;
  pane.replaceChildren();

  function render() {
    frame = null;
    if (signal.aborted) return;
    const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 20;
    for (const block of blocks.filter(({ isChanged }) => isChanged)) {
      setText(block.node, terminalText(block.text));
      block.isChanged = false;
      if (!block.node.isConnected) pane.append(block.node);
    }
    if (isAtEnd) pane.scrollTop = pane.scrollHeight;
  }

  return (kind, text) => {
    if (signal.aborted) return;
    const last = blocks.at(-1);
    // A block ends with a whole line, so that a progress bar's versions meet in one block.
    const isFull = last?.text.length > BLOCK_LENGTH && last.text.endsWith("\n");
    if (kind === "notice" || kind !== last?.kind || isFull) {
      blocks.push({ kind, text: "", node: element("span", kind) });
    }
    const block = blocks.at(-1);
    const lines = (block.text + text).slice(-TAIL_BYTES).split("\n").slice(-MAX_LINES);
    Object.assign(block, { text: lines.join("\n"), lineCount: lines.length, isChanged: true });
    let [length, lineCount] = [0, 0];
    const oldestNeeded = blocks.findLastIndex((each) => {
      [length, lineCount] = [length + each.text.length, lineCount + each.lineCount];
      return length >= TAIL_BYTES || lineCount >= MAX_LINES;
    });
    for (const { node } of blocks.splice(0, oldestNeeded)) node.remove();
    frame ??= requestAnimationFrame(render);
  };
}
