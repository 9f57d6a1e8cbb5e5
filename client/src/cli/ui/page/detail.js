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

const ACTIONS = {
  stop: { capability: "control", consequence: "All its processes end. Its files stay." },
  destroy: { capability: "destroy", consequence: "Its files are removed for good." },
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

  function update() {
    setLongText(title, state ? format.nameOf(state) : id);
    document.title = `${title.textContent} · Sandgate`;
    view.classList.toggle("unknown", !state);
    if (!state) return;
    const status = isGone ? ["quiet", "Destroyed"] : format.sandboxStatus(state);
    setStatus(part("status"), ...status);
    // No list has a service, so nothing samples one.
    part("charts").hidden = isGone || Boolean(state.parent_id);
    const { samples = [], current } = sandboxes.get(id) ?? {};
    const { cpus, memory_bytes: bytes } = state.limits ?? {};
    const of = (limit, show) => (limit ? `of ${show(limit)}` : "with no limit");
    showCpu({ samples, value: current?.cpus, limit: cpus, caption: of(cpus, format.cpu) });
    showMemory({ samples, value: current?.memory, limit: bytes, caption: of(bytes, format.size) });
    showLimits(limits(state, current));
    showDetails(details(state));

    for (const [name, { capability }] of Object.entries(ACTIONS)) {
      const isAllowed = may(capability);
      const isPointless = isGone || (name === "stop" && state.status === "stopped");
      part(name).disabled = !isAllowed || isPointless || isActing;
      part(name).title = isAllowed ? "" : needs(capability);
    }
  }

  async function refreshState() {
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

  function ask(name) {
    const verb = format.sentence(name);
    const isRelease = name === "destroy" && state.adopted;
    const consequence = isRelease ? "The container is only released." : ACTIONS[name].consequence;
    setText(view.querySelector("#question"), `${verb} ${format.nameOf(state)}?`);
    setText(view.querySelector("#consequence"), `It belongs to ${state.owner}. ${consequence}`);
    setText(part("confirm"), verb);
    part("confirm").onclick = () => act(name);
    dialog.showModal();
  }

  async function act(name) {
    dialog.close();
    title.focus();
    isActing = true;
    update();
    const problem = await call(name, { id }).then(
      () => null,
      (error) => format.sentence(error.message),
    );
    isActing = false;
    setNote(part("action-problem"), problem);
    await refreshState();
  }

  for (const name of Object.keys(ACTIONS)) part(name).onclick = () => ask(name);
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
    repeat(async () => state && refreshHistory(state), reportError);
  });
  return update;
}
