// A sandbox's network rules with their hits, and the "would this be allowed?" box.

import { changed, gateway, get } from "./api.js";
import { allowButtonFor } from "./change.js";
import { byId, h, render } from "./dom.js";
import { number, plural } from "./format.js";
import { badge, code, empty, facts, failure, hintFact } from "./parts.js";

/** @import { Rule, Run, Verdict } from "./types.js" */

const SHOWN = 200;
const IN = " in ";
const VERDICTS = {
  allow: "Would be allowed",
  deny: "Would be denied",
  ask: "Would be held for an answer",
  audit: "Would pass, and be audited",
};

const sandbox = byId("rules-sandbox", HTMLSelectElement);
const search = byId("rules-search", HTMLInputElement);
const form = byId("check", HTMLFormElement);
/**
 * The last question, which is asked again when the policy may have changed.
 * @type {Record<string, string> | undefined}
 */
let question;

sandbox.oninput = search.oninput = changed;
gateway.addEventListener("changed", check);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  question = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
  question.target = targetIn(question.target);
  check();
});

/**
 * @param {string[]} names The default first.
 * @param {Run[]} runs Each project that has a layer of its own is offered too.
 */
export function offerRulesOf(names, runs) {
  const layered = runs
    .filter((run) => run.has_project_layer)
    .map((run) => `${run.sandbox}${IN}${run.project}`);
  const values = [...new Set([...names, ...layered])];
  render(sandbox, ...values.map((value) => h("option", { value, "data-key": value }, value)));
}

/** The sandbox and the project that are chosen. A sandbox's name has no space in it. */
function chosen() {
  const [name, ...project] = sandbox.value.split(IN);
  return { sandbox: name, project: project.join(IN) };
}

export async function refreshRules() {
  const query = { ...chosen(), search: search.value.trim(), limit: SHOWN };
  /** @type {{total: number, rules: Rule[]}} */
  const { total, rules } = await get("rules", query);
  const most = Math.max(1, ...rules.map((rule) => rule.hits));
  render(byId("rules-rows"), ...rules.map((rule) => row(rule, most)));
  render(
    byId("rules-count"),
    total > rules.length ? `${rules.length} of ${number(total)}` : plural(total, "rule"),
  );
  const nothing = query.search
    ? empty("search", "No rule matches", "To see what decides a host, use the check.")
    : empty("deny", "No network rules", "Add one with ", code("openshell policy allow HOST"));
  render(byId("rules-empty"), !rules.length && nothing);
}

/**
 * @param {Rule} rule
 * @param {number} most
 */
function row({ action, host, ports, conditions, comment, layer, source, hits }, most) {
  const about = [`${layer} layer`, conditions, comment].filter(Boolean).join(" · ");
  const share = h("progress", { max: most, value: hits, "aria-hidden": "true" });
  return h(
    "tr",
    {},
    h("td", {}, badge(action, action)),
    h("td.wraps", {}, h("span.host", {}, host), about && h("small", {}, about)),
    h("td.wraps", {}, ports),
    h("td.rule.wide", { title: source }, source),
    h("td.figure", {}, h(`div.tally.${action}`, {}, number(hits), share)),
  );
}

async function check() {
  const asked = question;
  if (!asked) return;
  const answer = await get("check", { ...asked, ...chosen() }).then(verdict, failure);
  if (asked === question) render(byId("verdict"), answer);
}

/** @param {Verdict} verdict */
function verdict({ target, request, sandbox, decision, rule, layer, source, hint, inspected }) {
  return h(
    `div.why.${decision}`,
    {},
    h(
      "div.line",
      {},
      h("strong.grow", {}, VERDICTS[decision]),
      allowButtonFor(target, sandbox, hint, request),
    ),
    facts([
      ["Target", target],
      ["Sandbox", sandbox],
      ["Rule", code(rule)],
      ["Layer", layer],
      ["Written at", source && code(source)],
      ["Requests", inspected && "Each is inspected"],
      hintFact(hint),
    ]),
  );
}

/**
 * People paste URLs.
 * @param {string} text
 */
function targetIn(text) {
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) return text;
  const { hostname, port, protocol } = new URL(text);
  return `${hostname}:${port || (protocol === "http:" ? 80 : 443)}`;
}
