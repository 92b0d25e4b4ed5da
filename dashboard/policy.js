// The policy in force, and anything that is wrong with it or with the gateway.

import { now } from "./api.js";
import { byId, h, render } from "./dom.js";
import { ago, dateAndTime, number } from "./format.js";
import { code, icon, prose } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @import { Problem, Sandbox, Status } from "./types.js" */

const PROBLEMS_SHOWN = 3;

/** @param {Status} status */
export function showPolicy({ sandboxes, last_reload, reload_error, health }) {
  const errors = (reload_error ?? []).filter((problem) => problem.severity === "error");
  const when = h(
    "time",
    { datetime: last_reload, title: dateAndTime(last_reload) },
    ago(now() - Date.parse(last_reload)),
  );
  render(byId("policy-reload"), "Last reload ", when);
  render(
    byId("policy"),
    errors[0] && h("p.failure", {}, "A later reload failed at ", code(place(errors[0]))),
    ...sandboxes.map(summary),
  );
  const faults = Object.entries(health).filter(
    ([part, fault]) => fault && !(part === "policy" && errors.length),
  );
  render(
    byId("alerts"),
    errors.length > 0 &&
      alert(
        "The policy files have an error. The last good policy is still in force.",
        ...errors.slice(0, PROBLEMS_SHOWN).map(problem),
        errors.length > PROBLEMS_SHOWN &&
          h("p", {}, code("openshell policy validate"), ` lists all ${errors.length}.`),
      ),
    ...faults.map(([part, fault]) => alert(`Degraded: ${part}`, h("p", {}, fault))),
  );
}

/** @param {Sandbox} sandbox */
function summary(sandbox) {
  const count = (/** @type {"allow" | "deny" | "ask"} */ action) =>
    h(`div.${action}`, {}, h("dt", {}, `${action} rules`), h("dd", {}, number(sandbox[action])));
  return h(
    "div.group",
    { "data-key": sandbox.name },
    h(
      "div.line",
      {},
      h("h3.clip", {}, sandbox.name),
      h("small.clip.grow", {}, sandbox.file),
      sandbox.audit && h("span.tag.audit", {}, "audit only"),
      h(sandbox.default === "allow" ? "span.tag.ask" : "span.tag", {}, `default ${sandbox.default}`),
    ),
    h("dl.counts", {}, count("allow"), count("deny"), count("ask")),
  );
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
function alert(title, ...content) {
  return h("div.alert", { role: "alert" }, icon("warning"), h("div", {}, h("strong", {}, title), ...content));
}

/** @param {Problem} found */
function problem(found) {
  return h(
    "div.problem",
    {},
    h("p", {}, code(place(found)), " ", ...prose(found.message)),
    found.excerpt && h("pre", {}, `${found.line} | ${found.excerpt}`),
    found.fix && h("p", {}, "Fix: ", ...prose(found.fix)),
  );
}

/** @param {Problem} problem */
const place = ({ file, line }) => (line ? `${file}:${line}` : file);
