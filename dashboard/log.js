// The live log. It holds one page of events, however many arrive, and asks the gateway for any other.

import { get } from "./api.js";
import { allowButton, blockButton } from "./change.js";
import { openDetails } from "./details.js";
import { byId, h, render } from "./dom.js";
import { filterQuery, filterTest, isFiltered, watchFilter } from "./filter.js";
import { clock, dateAndTime, number, plural, protocolTag } from "./format.js";
import { badge, code, destination, empty, failure, icon, reason, toast } from "./parts.js";
import { paced, pause } from "./schedule.js";

/** @import { LogEvent } from "./types.js" */

const PAGE = 50;
const ROWS_A_FRAME = 5;
/** How long the rows keep still after the pointer or the focus moves among them. */
const AIMING = 1200;

const body = byId("log-rows");
const scroller = byId("log-scroller");

/**
 * The newest events that pass the filter, oldest first. One more than a page shows that there are older.
 * @type {LogEvent[]}
 */
let newest = [];
/**
 * While paused: the page at which it paused, then each older one that was turned to.
 * @type {LogEvent[][]}
 */
let pages = [];
/** @type {LogEvent[]} */
let drawn = [];
let arrivedSincePause = 0;
let loading = true;
let problem = "";
/** Counts restarts, so that a reply to an earlier filter is dropped. */
let generation = 0;
let stillUntil = 0;

export function startLog() {
  watchFilter(() => {
    pages = [];
    stillUntil = 0;
    restartLog();
  });
  byId("log-pause").onclick = togglePause;
  byId("log-older").onclick = older;
  byId("log-newer").onclick = () => turnTo(pages.slice(0, -1));
  body.onpointermove = keepStill;
  scroller.onkeydown = moveFocus;
  document.addEventListener("visibilitychange", redraw);
  setInterval(age, 2000);
  draw();
}

export function restartLog() {
  generation++;
  newest = [];
  loading = true;
  load();
}

/** @param {LogEvent[]} events */
export function addEvents(events) {
  const known = newest.at(-1)?.id ?? 0;
  const passing = events.filter(filterTest()).filter((event) => event.id > known);
  if (!passing.length) return;
  arrivedSincePause += passing.length;
  newest = newest.concat(passing).slice(-PAGE - 1);
  redraw();
}

export function togglePause() {
  arrivedSincePause = 0;
  pages = pages.length ? [] : [drawn];
  if (!pages.length) scroller.scrollTop = 0;
  draw();
}

/** History is fetched after the stream has begun, so between them they miss nothing. */
const load = paced(150, async () => {
  const asked = generation;
  try {
    /** @type {LogEvent[]} */
    const history = await get("events", { ...filterQuery(), last: PAGE + 1 });
    if (asked !== generation) return;
    const byNumber = new Map([...history, ...newest].map((event) => [event.id, event]));
    newest = [...byNumber.values()].sort((a, b) => a.id - b.id).slice(-PAGE - 1);
    problem = "";
  } catch (error) {
    problem = reason(error);
    setTimeout(load, 2000);
  }
  loading = false;
  draw();
});

/** With no new event, rows still fall out of "Last 5 minutes", and need a date after midnight. */
function age() {
  newest = newest.filter(filterTest());
  redraw();
}

async function older() {
  const [asked, from] = [generation, drawn];
  if (from.length <= PAGE) return;
  try {
    const page = await get("events", { ...filterQuery(), before: from[1].id, last: PAGE + 1 });
    if (asked !== generation || (pages.length && pages.at(-1) !== from)) return;
    if (!pages.length) arrivedSincePause = 0;
    turnTo([...(pages.length ? pages : [from]), page]);
  } catch (error) {
    toast(reason(error), "warning");
  }
}

/** @param {LogEvent[][]} stack */
function turnTo(stack) {
  pages = stack;
  draw();
  scroller.scrollTop = 0;
}

const redraw = paced(200, () => {
  if (document.hidden || loading) return;
  if (pages.length) drawControls();
  else if (performance.now() < stillUntil) redraw();
  else if (isOutrun() && !body.contains(document.activeElement)) return sweep();
  else draw();
});

/** Whether a whole page has arrived since the last was drawn. */
function isOutrun() {
  return drawn.length > PAGE && newest.length > PAGE && newest[0].id >= drawn[PAGE].id;
}

/** Replaces every row, a few in each frame, then rests: nobody reads at this rate. */
async function sweep() {
  const page = (drawn = newest);
  for (let index = 0; index < PAGE && drawn === page; index++) {
    body.children[index].replaceWith(row(page[PAGE - index]));
    if (index % ROWS_A_FRAME === ROWS_A_FRAME - 1) await new Promise(requestAnimationFrame);
  }
  await pause(500);
}

function draw() {
  drawn = pages.at(-1) ?? newest;
  const hadFocus = body.contains(document.activeElement);
  const present = new Map([...body.children].map((row) => [row.getAttribute("data-key"), row]));
  const rows = drawn.slice(-PAGE).reverse();
  render(body, ...rows.map((event) => present.get(keyOf(event)) ?? row(event)));
  if (hadFocus && !body.contains(document.activeElement)) scroller.focus({ preventScroll: true });
  render(byId("log-empty"), problem ? failure(problem) : !rows.length && !loading && nothingToShow());
  drawControls();
}

function drawControls() {
  const paused = pages.length > 0;
  render(byId("log-pause"), icon(paused ? "play" : "pause"), paused ? "Resume" : "Pause");
  byId("log-older", HTMLButtonElement).disabled = drawn.length <= PAGE;
  byId("log-newer", HTMLButtonElement).disabled = pages.length < 2;
  const live = drawn.length > PAGE ? `The newest ${PAGE} events` : plural(drawn.length, "event");
  const held = `Paused on page ${pages.length} · ${plural(arrivedSincePause, "new event")}`;
  render(byId("log-place"), paused ? held : live);
}

function nothingToShow() {
  return isFiltered()
    ? empty("search", "Nothing matches this filter", "New events that match will appear here.")
    : empty("pulse", "No decisions yet", "Try ", code("openshell run -- curl https://example.com"));
}

/**
 * Ids start again if the log is deleted, so the time is part of it. So is the time as shown, which changes.
 * @param {LogEvent} event
 */
const keyOf = (event) => `${event.id} ${event.time} ${clock(event.time)}`;

/** @param {LogEvent} event */
function row(event) {
  const attributes = { "data-key": keyOf(event), "data-id": event.id, onclick: () => openDetails(event) };
  const time = h("td.time", { title: dateAndTime(event.time) }, clock(event.time));
  if (event.kind !== "decision" || !event.decision) {
    const isCommand = event.kind === "command";
    const text = [event.message, event.path, isCommand && event.rule, event.error].filter(Boolean).join(": ");
    const label = h(event.error ? "span.badge.ask" : "span.badge", {}, event.kind);
    return h(
      "tr.notice",
      attributes,
      time,
      h("td.outcome", {}, isCommand && event.decision ? badge(event.decision) : label),
      h("td.subject", { colspan: 4 }, h("button.opener", {}, h("span.clip", {}, text || event.kind))),
    );
  }
  const tag = protocolTag(event);
  const subject = h(
    "button.opener",
    {},
    destination(event),
    tag && h("span.tag", {}, tag),
    event.message && h("span.tag", { title: event.message }, event.message.split(/[ :]/)[0]),
    event.error && event.decision !== "deny" && h("span.tag.ask", { title: event.error }, "failed"),
    event.count > 1 && h("span.tag", {}, `×${number(event.count)}`),
  );
  return h(
    "tr",
    attributes,
    time,
    h("td.outcome", {}, badge(event.decision)),
    h("td.subject", {}, subject),
    h("td.program", { title: `${event.trigger} in ${event.sandbox}` }, event.trigger || "unknown"),
    h("td.rule", { title: event.rule }, event.rule),
    h("td.action", {}, event.decision === "allow" ? blockButton(event) : allowButton(event)),
  );
}

function keepStill() {
  stillUntil = performance.now() + AIMING;
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
  event.preventDefault();
  keepStill();
  const current = document.activeElement?.closest("tr");
  const beside = event.key === "ArrowDown" ? current?.nextElementSibling : current?.previousElementSibling;
  (current ? beside : body)?.querySelector("button")?.focus();
}
