// The view of one sandbox, with the buttons that stop and destroy it.

import { call } from "./api.js";
import { CPU, MEMORY, chart } from "./chart.js";
import { commandList } from "./commands.js";
import { setLongText, setNote, setStatus, setText } from "./dom.js";
import { details, factList, limits } from "./facts.js";
import { SAMPLE_INTERVAL_MS, sandboxes } from "./fleet.js";
import * as format from "./format.js";
import { historyTable } from "./history.js";
import { poll } from "./poll.js";
import { processTable } from "./processes.js";

const KEPT = {
  all_files: "Its files stay.",
  working_dir: "Only the files in its working directory stay.",
  nothing: "Its files are lost.",
};

const ACTIONS = {
  stop: {
    capability: "control",
    appliesTo: (state) => state.status !== "stopped" && !state.adopted,
    consequence: (state) => `All its processes end. ${KEPT[state.kept_on_stop] ?? ""}`,
  },
  destroy: {
    capability: "destroy",
    appliesTo: (state) => !state.parent_id,
    consequence: (state) =>
      state.adopted ? "The container is only released." : "Its files are removed for good.",
  },
};

const needs = (capability) => `This needs the capability ${capability}, on a sandbox of your own.`;

// Returns a function to call when the fleet has changed.
export function open(id, me, signal) {
  const view = document.getElementById("detail").content.firstElementChild.cloneNode(true);
  const part = (name) => view.querySelector(`[data-part="${name}"]`);
  const [title, dialog] = [view.querySelector("h1"), view.querySelector("dialog")];
  const [showCpu, showMemory] = [chart(part("cpu"), CPU), chart(part("memory"), MEMORY)];
  const [showLimits, showDetails] = [factList(part("limits")), factList(part("details"))];
  const showCommands = commandList(part, id, signal);
  const showProcesses = processTable(part);
  const refreshHistory = historyTable(part, id, signal);
  let state = sandboxes.get(id)?.state;
  let [isGone, isActing] = [false, false];

  // The controller decides. This only spares the user, and the audit log, its refusals.
  const may = (capability) =>
    (me.administrator || state.owner === me.identity) && me.capabilities.includes(capability);

  // Only the fleet names a service after its sandbox.
  const name = () => format.nameOf(sandboxes.get(id)?.state ?? state ?? { id });

  function update() {
    setLongText(title, name());
    document.title = `${title.textContent} · Sandgate`;
    view.classList.toggle("unknown", !state);
    if (!state) return;
    const status = isGone ? ["quiet", "Destroyed"] : format.sandboxStatus(state);
    setStatus(part("status"), ...status);
    part("charts").hidden = isGone;
    const { samples = [], current } = sandboxes.get(id) ?? {};
    const { cpus, memory_bytes: bytes } = state.limits ?? {};
    const of = (limit, show) => (limit ? `of ${show(limit)}` : "with no limit");
    showCpu({ samples, value: current?.cpus, limit: cpus, caption: of(cpus, format.cpu) });
    showMemory({ samples, value: current?.memory, limit: bytes, caption: of(bytes, format.size) });
    showLimits(limits(state, current));
    showDetails(details(state));

    for (const [action, { capability, appliesTo }] of Object.entries(ACTIONS)) {
      const isAllowed = may(capability);
      part(action).disabled = !isAllowed || !appliesTo(state) || isGone || isActing;
      part(action).title = isAllowed ? "" : needs(capability);
    }
  }

  async function refreshState() {
    if (isGone) return;
    try {
      state = await call("sandbox", { id }, signal);
      setNote(part("problem"), null);
    } catch (error) {
      if (signal.aborted) return;
      isGone ||= Boolean(state) && error.reason === "SANDBOX_NOT_FOUND";
      setNote(part("problem"), !isGone && format.sentence(error.message));
    }
    update();
  }

  async function refreshProcesses() {
    if (isGone || state?.status !== "running") throw new Error("the sandbox is not running.");
    if (!may("exec")) throw new Error(needs("exec"));
    showListing(await call("processes", { id }, signal));
  }

  function showListing(listing, problem) {
    showCommands(listing, problem);
    showProcesses(listing, problem);
  }

  function ask(action) {
    const verb = format.sentence(action);
    const consequence = ACTIONS[action].consequence(state);
    setText(view.querySelector("#question"), `${verb} ${name()}?`);
    setText(view.querySelector("#consequence"), `It belongs to ${state.owner}. ${consequence}`);
    setText(part("confirm"), verb);
    part("confirm").onclick = () => act(action);
    dialog.showModal();
  }

  async function act(action) {
    dialog.close();
    title.focus();
    isActing = true;
    update();
    const problem = await call(action, { id }).then(
      () => null,
      (error) => format.sentence(error.message),
    );
    isActing = false;
    setNote(part("action-problem"), problem);
    await refreshState();
  }

  for (const action of Object.keys(ACTIONS)) part(action).onclick = () => ask(action);
  part("cancel").onclick = () => dialog.close();
  const onKey = (event) => event.key === "Escape" && !dialog.open && (location.hash = "");
  addEventListener("keydown", onKey, { signal });
  signal.addEventListener("abort", () => view.remove());
  document.body.append(view);
  update();
  title.focus();

  const repeat = (work, onError) =>
    poll({ signal, milliseconds: SAMPLE_INTERVAL_MS, work, onError });
  refreshState().then(() => {
    repeat(refreshState, reportError);
    repeat(refreshProcesses, (error) => showListing(null, format.sentence(error.message)));
    // Another owner's history would look empty.
    if (state && !may("history")) setNote(part("history-note"), needs("history"));
    else repeat(() => refreshHistory(state), reportError);
  });
  return update;
}
