// A sandbox's commands. The output of the chosen one shows beside them.

import { element, keyedList, movedIndex, setLongText, setNote, setStatus, setText } from "./dom.js";
import * as format from "./format.js";
import { followOutput } from "./output.js";

const MAX_SHOWN = 100;
const PAGE_SIZE = 5;

// Returns a function that takes a listing, or the problem that prevented one.
export function commandList(part, sandboxId, viewSignal) {
  const list = part("commands");
  let [commands, chosen, following, optionCount] = [[], null, null, 0];
  // The newest command shows, until the user turns to one.
  let isPinned = false;
  for (const type of ["focusin", "pointerdown"]) {
    part("commands-and-output").addEventListener(type, () => (isPinned = true));
  }

  const showOptions = keyedList(
    list,
    ({ process_id: id }) => id,
    ({ process_id: id }) => {
      const [text, status, facts] = [element("code"), element("span", "status"), element("small")];
      const node = element("li", "", text, element("div", "", status, facts));
      Object.assign(node, { id: `command-${optionCount++}`, role: "option" });
      node.onclick = () => choose(commands.find((command) => command.process_id === id));
      function update(command) {
        const memory = command.memory_bytes == null ? [] : [format.size(command.memory_bytes)];
        setLongText(text, command.command);
        setStatus(status, ...format.exitStatus(command.exit));
        setText(facts, [...memory, format.ago(command.started_at)].join(" · "));
        node.ariaSelected = id === chosen.process_id;
        if (id === chosen.process_id) list.setAttribute("aria-activedescendant", node.id);
      }
      return { node, update };
    },
  );

  function choose(command) {
    if (!isSame(command, chosen)) {
      following?.abort();
      following = new AbortController();
      const signal = AbortSignal.any([viewSignal, following.signal]);
      const target = { id: sandboxId, process_id: command.process_id };
      chosen = command;
      followOutput(part("output"), target, () => chosen.output_bytes, signal);
    }
    chosen = command;
    showOptions(commands);
  }

  list.addEventListener("keydown", (event) => {
    const target = movedIndex(event, commands.indexOf(chosen), commands.length, PAGE_SIZE);
    if (target === undefined) return;
    event.preventDefault();
    choose(commands[target]);
    list.children[target].scrollIntoView({ block: "nearest" });
  });

  return (listing, problem) => {
    const isEmpty = listing?.commands.length === 0;
    setNote(part("commands-note"), isEmpty ? "None has run in the last ten minutes." : problem);
    // What was shown before a problem stays, since it may explain why the sandbox stopped.
    if (!listing) return;
    part("commands-and-output").hidden = isEmpty;
    const all = listing.commands.toReversed().sort((a, b) => Boolean(a.exit) - Boolean(b.exit));
    commands = all.filter((command, index) => index < MAX_SHOWN || isSame(command, chosen));
    const pinned = commands.find((command) => isPinned && isSame(command, chosen));
    if (!isEmpty) choose(pinned ?? commands[0]);
  };
}

// After a restart, an id such as `entrypoint` names a new command.
function isSame(a, b) {
  return a.process_id === b?.process_id && a.started_at === b.started_at;
}
