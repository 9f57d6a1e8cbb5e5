// Keeps the data fresh, and shows the view that the address names: `#` or `#/ID`.

import { call, takeToken } from "./api.js";
import * as detail from "./detail.js";
import { setLongText, setNote, setStatus } from "./dom.js";
import { refresh } from "./fleet.js";
import { sentence } from "./format.js";
import * as overview from "./overview.js";
import { poll } from "./poll.js";

let [me, closeView, updateView] = [null, null, null];

function openView() {
  closeView?.abort();
  closeView = new AbortController();
  const [, id] = location.hash.match(/^#\/(.+)$/) ?? [];
  updateView = id ? detail.open(id, me, closeView.signal) : overview.open(closeView.signal);
}

function showProblem(message) {
  setNote(document.getElementById("problem"), message && sentence(message));
  setStatus(
    document.getElementById("connection"),
    ...(message ? ["bad", "Stale"] : ["good", "Live"]),
  );
}

async function update() {
  me ??= await call("identity");
  const role = me.administrator ? " · administrator" : "";
  setLongText(document.getElementById("identity"), me.identity + role);
  showProblem(await refresh());
  if (updateView) updateView();
  else openView();
}

takeToken();
addEventListener("hashchange", () => {
  // A new token means a new `sandgate ui`, which counts its versions from the start.
  if (takeToken()) location.reload();
  else if (updateView) openView();
});
poll({ milliseconds: 1000, work: update, onError: (error) => showProblem(error.message) });
