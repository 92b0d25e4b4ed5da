// The log's filter: its form, its place in the URL, and the test that it makes of a live event.

import { now } from "./api.js";
import { byId, h, render } from "./dom.js";

/** @import { LogEvent } from "./types.js" */

const NAMES = /** @type {const} */ (["decision", "host", "program", "sandbox", "within", "since", "until"]);
/** @type {Record<string, number | undefined>} */
const MINUTES = { "5m": 5, "1h": 60, "24h": 24 * 60 };

/** @typedef {Record<(typeof NAMES)[number], string>} Filter */

const form = byId("filter", HTMLFormElement);
/** @type {string[]} */
let sandboxes = [];
let filter = fromUrl();
let onChange = () => {};

/** @param {() => void} listener */
export function watchFilter(listener) {
  onChange = listener;
  fillForm();
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = () => adopt(fromForm());
  byId("filter-clear").onclick = () => setFilter({});
  addEventListener("popstate", () => setFilter(fromUrl()));
}

/** @param {Partial<Filter>} values All others are cleared. */
export function setFilter(values) {
  adopt(build((name) => values[name]));
  fillForm();
}

export const isFiltered = () => NAMES.some((name) => filter[name]);

/** The filter as the API takes it. */
export function filterQuery() {
  const { within, ...query } = filter;
  const minutes = MINUTES[within];
  return minutes ? { ...query, since: new Date(now() - minutes * 60_000).toISOString() } : query;
}

/** The same test as the gateway makes of its history. */
export function filterTest() {
  const { decision, host, program, sandbox, since, until } = filterQuery();
  const part = host.toLowerCase();
  return (/** @type {LogEvent} */ event) =>
    (!decision || event.decision === decision) &&
    (event.host ?? "").includes(part) &&
    (event.trigger.includes(program) || event.exe.includes(program)) &&
    (!sandbox || event.sandbox === sandbox) &&
    (!since || Date.parse(event.time) >= Date.parse(since)) &&
    (!until || Date.parse(event.time) <= Date.parse(until));
}

/** @param {string[]} names */
export function offerSandboxes(names) {
  sandboxes = names;
  const select = byId("filter-sandbox", HTMLSelectElement);
  const values = [...new Set(["", ...names, filter.sandbox])];
  render(
    select,
    ...values.map((value) => h("option", { value, "data-key": value }, value || "All sandboxes")),
  );
  if (select.value !== filter.sandbox) select.value = filter.sandbox;
}

/** @param {Filter} next */
function adopt(next) {
  const differs = NAMES.some((name) => next[name] !== filter[name]);
  filter = next;
  const url = new URL(location.href);
  for (const name of NAMES) {
    if (filter[name]) url.searchParams.set(name, filter[name]);
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url);
  showControls();
  if (differs) onChange();
}

/** @param {(name: keyof Filter) => string | null | undefined} value */
function build(value) {
  return /** @type {Filter} */ (Object.fromEntries(NAMES.map((name) => [name, value(name)?.trim() ?? ""])));
}

function fromUrl() {
  const parameters = new URLSearchParams(location.search);
  return tidy(build((name) => parameters.get(name)));
}

function fromForm() {
  const values = build((name) => field(name).value);
  return tidy(values.within === "range" ? values : { ...values, since: "", until: "" });
}

/**
 * Drops what the API would refuse.
 * @param {Filter} values
 */
function tidy(values) {
  const instant = (/** @type {string} */ text) => (Date.parse(text) ? new Date(text).toISOString() : "");
  return {
    ...values,
    decision: ["allow", "deny", "ask", "audit"].includes(values.decision) ? values.decision : "",
    within: Object.hasOwn(MINUTES, values.within) ? values.within : "",
    since: instant(values.since),
    until: instant(values.until),
  };
}

function fillForm() {
  offerSandboxes(sandboxes);
  const { since, until } = filter;
  const shown = { ...filter, since: local(since), until: local(until) };
  if (since || until) shown.within = "range";
  for (const name of NAMES) field(name).value = shown[name];
  showControls();
}

function showControls() {
  byId("filter-range").hidden = field("within").value !== "range";
  byId("filter-clear").hidden = !isFiltered();
}

/** @param {string} name */
function field(name) {
  return /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
}

/**
 * As a `datetime-local` input takes it.
 * @param {string} time
 */
function local(time) {
  const date = new Date(time);
  return time && new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}
