// Decisions over time: the totals, and a bar for each stretch. A bar narrows the log to its stretch.

import { now } from "./api.js";
import { byId, h, render, svg } from "./dom.js";
import { setFilter } from "./filter.js";
import { minute, number } from "./format.js";
import { OUTCOMES } from "./parts.js";

/** @import { Decision, Minute } from "./types.js" */
/** @typedef {{start: number, end: number, counts: Record<Decision, number>}} Stretch */

const BARS = 60;
/** From the bottom up. */
const STACK = /** @type {const} */ (["deny", "ask", "audit", "allow"]);

const form = byId("span", HTMLFormElement);
/** @type {Minute[]} */
let minutes = [];

form.oninput = () => showTimeline(minutes);

/** @param {Minute[]} timeline */
export function showTimeline(timeline) {
  minutes = timeline;
  const stretches = divide(Number(new FormData(form).get("hours")) * 60);
  const sum = (/** @type {Decision} */ decision) =>
    stretches.reduce((all, { counts }) => all + counts[decision], 0);
  const listed = /** @type {const} */ (["allow", "deny", "ask", "audit"]).filter(
    (decision, index) => index < 2 || sum(decision) > 0,
  );
  const figure = (/** @type {Decision} */ decision) =>
    h(`div.${decision}`, {}, h("dt", {}, OUTCOMES[decision]), h("dd", {}, number(sum(decision))));
  render(byId("totals"), ...listed.map(figure));

  const peak = Math.max(
    1,
    ...stretches.map(({ counts }) => STACK.reduce((all, name) => all + counts[name], 0)),
  );
  const label = `${number(sum("allow"))} allowed and ${number(sum("deny"))} denied since ${minute(stretches[0].start)}`;
  const ticks = stretches.filter((_, index) => index % (BARS / 4) === 0);
  render(
    byId("chart"),
    svg(
      "svg",
      { role: "img", "aria-label": label },
      ...stretches.map((stretch, index) => bar(stretch, index, peak)),
    ),
    h("div.ticks", {}, ...ticks.map(({ start }) => h("span", {}, minute(start))), h("span", {}, "now")),
  );
}

/**
 * @param {number} span In minutes.
 * @returns {Stretch[]}
 */
function divide(span) {
  const width = span / BARS;
  const first = (Math.floor(now() / 60_000 / width) - BARS + 1) * width;
  const stretches = Array.from({ length: BARS }, (_, index) => ({
    start: (first + index * width) * 60_000,
    end: (first + (index + 1) * width) * 60_000,
    counts: { allow: 0, deny: 0, ask: 0, audit: 0 },
  }));
  for (const { minute, counts } of minutes) {
    const stretch = stretches[Math.floor((minute - first) / width)];
    if (stretch) for (const decision of STACK) stretch.counts[decision] += counts[decision] ?? 0;
  }
  return stretches;
}

/**
 * @param {Stretch} stretch
 * @param {number} index
 * @param {number} peak
 */
function bar({ start, end, counts }, index, peak) {
  const column = { x: `${((index + 0.12) * 100) / BARS}%`, width: `${76 / BARS}%`, rx: 2 };
  const present = STACK.filter((decision) => counts[decision]);
  let top = 100;
  const blocks = present.map((decision) => {
    // One denial among thousands of allows still shows.
    const height = 3 + (counts[decision] / peak) * 88;
    top -= height;
    return svg(`rect.${decision}`, { ...column, y: `${top}%`, height: `${height - 1}%` });
  });
  const parts = present.map((decision) => `${number(counts[decision])} ${OUTCOMES[decision].toLowerCase()}`);
  const narrow = () =>
    setFilter({ since: new Date(start).toISOString(), until: new Date(end).toISOString() });
  return svg(
    "g",
    { onclick: narrow },
    svg("title", {}, `${minute(start)} to ${minute(end)}: ${parts.join(", ") || "nothing"}`),
    svg("rect.track", { ...column, height: "99%" }),
    ...blocks,
  );
}
