// What runs in each sandbox.

import { now } from "./api.js";
import { byId, h, render } from "./dom.js";
import { setFilter } from "./filter.js";
import { duration, plural } from "./format.js";
import { code, empty } from "./parts.js";

/** @import { Process, Run } from "./types.js" */

/**
 * @param {Run[]} runs
 * @param {Record<string, Process[] | undefined>} processes By run.
 */
export function showProcesses(runs, processes) {
  render(
    byId("processes"),
    ...runs.map((run) => group(run, processes[run.id] ?? [])),
    !runs.length && empty("terminal", "Nothing is running", "Start a program with ", code("openshell run")),
  );
}

/**
 * @param {Run} run
 * @param {Process[]} processes
 */
function group(run, processes) {
  const age = duration(Math.max(1, (now() - Date.parse(run.started)) / 1000));
  return h(
    "div.group",
    { "data-key": run.id },
    h(
      "div.line",
      {},
      h("h3.clip", { title: `Run ${run.id}: ${run.command}` }, run.sandbox),
      run.kind === "container" && h("span.tag", {}, "container"),
      h("span.tag", { title: "How its traffic is captured" }, run.capture === "ebpf" ? "eBPF" : run.capture),
      run.audit && h("span.tag.audit", {}, "audit only"),
      h("small.end", {}, `up ${age} · ${plural(run.connections, "connection")}`),
    ),
    h("ul.processes", {}, ...processes.map(item)),
  );
}

/** @param {Process} process */
function item({ pid, trigger, command }) {
  return h(
    "li",
    { "data-key": pid },
    h(
      "button.opener",
      { title: command, onclick: () => setFilter({ program: trigger }) },
      h("span.clip", {}, trigger),
      h("small.clip.grow.mono", {}, command),
      h("small.mono", {}, String(pid)),
    ),
  );
}
