// A sandbox's limits and details, as lists of `{term, text, share, link}`.

import { element, keyedList, meter, setMeter, setText } from "./dom.js";
import * as format from "./format.js";

export function limits(state, current) {
  const limits = state.limits ?? {};
  const usage = (term, used, limit, show) => {
    const parts = [used, limit].filter((value) => value != null).map((value) => show(value));
    const text = limit == null ? [...parts, "no limit"].join(", ") : parts.join(" of ");
    return { term, text: format.sentence(text), share: (used ?? NaN) / limit };
  };
  const left = format.secondsUntil(state.expires_at);
  const lifetime = left - format.secondsUntil(state.started_at);
  const secrets = Object.entries(limits.secrets ?? {});
  const hosts = [...(limits.allow_hosts ?? []), ...secrets.flatMap(([, { hosts }]) => hosts)];
  const { idle_timeout_seconds: idle, network_mode: network } = limits;
  return [
    usage("Memory", current?.memory, limits.memory_bytes, format.size),
    usage("CPU", current?.cpus, limits.cpus, format.cpu),
    usage("Processes", current?.pids, limits.pids, String),
    usage("Disk", current?.disk, limits.disk_bytes, format.size),
    { term: "Lifetime", text: left && `${format.duration(left)} left`, share: 1 - left / lifetime },
    { term: "Idle timeout", text: idle && format.duration(idle) },
    { term: "Profile", text: state.adopted ? "Adopted: not hardened" : limits.profile },
    { term: "Network", text: hosts.length > 0 ? [...new Set(hosts)].join("\n") : network },
    { term: "Secrets", text: secrets.map(([variable]) => variable).join("\n") },
    { term: "Runtime", text: limits.runtime },
    { term: "Root", text: limits.read_only_root && "Read-only" },
    { term: "Not enforced", text: state.unenforced.join(", ") },
  ];
}

export function details(state) {
  const link = (term, id, text = id) => ({ term, text, link: `#/${id}` });
  const labels = Object.entries(state.spec?.labels ?? {});
  return [
    { term: "Owner", text: state.owner },
    { term: "Image", text: state.spec?.image },
    { term: "Id", text: state.id },
    { term: "User", text: state.user },
    { term: "Directory", text: state.working_dir },
    { term: "Created", text: format.ago(state.created_at) },
    { term: "Stopped", text: state.stopped_at && format.ago(state.stopped_at) },
    { term: "Cause", text: state.stop_detail },
    link("Forked from", state.forked_from),
    link("Service of", state.parent_id),
    ...Object.entries(state.services).map(([name, id]) => link("Service", id, name)),
    { term: "Labels", text: labels.map((label) => label.join("=")).join("\n") },
  ];
}

// Returns a function that shows the facts that have a text.
export function factList(list) {
  const show = keyedList(
    list,
    ({ term, link }) => `${term} ${link}`,
    ({ term, link }) => {
      const value = link ? Object.assign(element("a"), { href: link }) : element("span");
      const bar = meter();
      function update({ text, share }) {
        setText(value, text);
        setMeter(bar, share);
      }
      const node = element("div", "", element("dt", "", term), element("dd", "", value, bar));
      return { node, update };
    },
  );
  return (facts) => show(facts.filter((fact) => fact.text));
}
