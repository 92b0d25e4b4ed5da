// Small pieces that several panels share.

import { byId, h, render, svg } from "./dom.js";
import { hostAndPort } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Decision } from "./types.js" */

export const OUTCOMES = { allow: "Allowed", deny: "Denied", ask: "Asked", audit: "Audited" };

/** Strokes on a 20 by 20 grid. */
const ICONS = {
  allow: "M4.5 10.5l3.5 3.5 7.5-8",
  deny: "M10 3a7 7 0 100 14 7 7 0 000-14zM5 5l10 10",
  ask: "M10 3a7 7 0 100 14 7 7 0 000-14zM10 6.5V10l2.5 1.5",
  audit: "M2.5 10q7.5-10 15 0-7.5 10-15 0zM10 9a1 1 0 100 2 1 1 0 000-2z",
  close: "M5 5l10 10M15 5L5 15",
  pause: "M7 5v10M13 5v10",
  play: "M6.5 4.5v11l9-5.5z",
  bell: "M4 14h12l-1.5-2.5V8a4.5 4.5 0 00-9 0v3.5zM8.5 17h3",
  theme: "M8.5 3.2a7 7 0 108.3 8.3 6 6 0 01-8.3-8.3z",
  leave: "M8 4H4v12h4M8.5 10H17M14 7l3 3-3 3",
  warning: "M10 3l7.5 13.5h-15zM10 8.5V11M10 13.8v.1",
  pulse: "M2 10h3.5l2.5-6 4 12 2.5-6H18",
  search: "M9 3.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11zM13 13l4 4",
  terminal: "M4 6l4 4-4 4M10.5 14.5H16",
  link: "M3 7h13l-3-3M17 13H4l3 3",
};

/** @param {string} name */
export function icon(name) {
  const path = svg("path", { d: ICONS[/** @type {keyof typeof ICONS} */ (name)] });
  return svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, path);
}

/**
 * @param {Decision} decision
 * @param {string} [label]
 */
export function badge(decision, label = OUTCOMES[decision]) {
  return h(`span.badge.${decision}`, {}, icon(decision), label);
}

/**
 * A host and port on one line. A long name loses its start, since its end says whose it is.
 * @param {{host?: string, port: number}} place
 */
export function destination(place) {
  const text = hostAndPort(place);
  const split = place.port ? text.lastIndexOf(":") : text.length;
  const port = h("span.port", {}, text.slice(split));
  return h("span.destination", { title: text }, h("bdi", { dir: "ltr" }, text.slice(0, split), port));
}

/**
 * What a panel shows when it has nothing to list.
 * @param {string} picture
 * @param {string} title
 * @param {Child[]} advice
 */
export function empty(picture, title, ...advice) {
  return h("div.empty", {}, icon(picture), h("strong", {}, title), h("p", {}, ...advice));
}

/**
 * Names and values, less those with no value.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const row = (/** @type {[string, Child]} */ [name, value]) =>
    value && h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value));
  return h("dl.facts", {}, ...pairs.map(row));
}

/**
 * For `facts`: the command that would allow something, or else why none would.
 * @param {string} [hint]
 * @returns {[string, Child]}
 */
export const hintFact = (hint) =>
  hint?.startsWith("openshell ") ? ["To allow it", code(hint)] : ["Note", hint];

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/**
 * A message from the gateway, with what it puts in backticks as code.
 * @param {string} text
 */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A message of several lines, such as the gateway's reason for refusing an edit.
 * @param {unknown} error
 */
export function failure(error) {
  const lines = reason(error).split("\n");
  return h("div.failure", { role: "alert" }, ...lines.map((line) => h("div", {}, line)));
}

let toastTimer = 0;

/**
 * @param {string} text
 * @param {"allow" | "warning"} [picture]
 */
export function toast(text, picture = "allow") {
  render(byId("toast"), h("p", {}, icon(picture), text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(byId("toast")), 6000);
}
