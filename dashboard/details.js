// One event in full: what happened, which rule decided, and what would change it.

import { get } from "./api.js";
import { allowButton, blockButton } from "./change.js";
import { byId, h, render } from "./dom.js";
import { setFilter } from "./filter.js";
import { bytes, dateAndTime, duration, hostAndPort, number, targetOf } from "./format.js";
import { badge, code, facts, hintFact } from "./parts.js";
import { pause } from "./schedule.js";

/** @import { Child } from "./dom.js" */
/** @import { EventDetails, LogEvent, Verdict } from "./types.js" */

const dialog = byId("details", HTMLDialogElement);
/** @type {LogEvent | undefined} */
let shown;

/** @param {LogEvent} event */
export async function openDetails(event) {
  const mine = (shown = { ...event });
  draw(event, null, null);
  dialog.showModal();
  const verdict = currentVerdict(event);
  while (dialog.open && shown === mine) {
    /** @type {[EventDetails | null, Verdict | null]} */
    const [details, today] = await Promise.all([get(`events/${event.id}`).catch(() => null), verdict]);
    // If the rest can't be had, what the row knows stays on show.
    if (shown === mine) draw(event, details, today);
    if (!details?.traffic?.open) break;
    await pause(1000);
  }
}

/**
 * @param {LogEvent} event
 * @returns {Promise<Verdict | null>}
 */
async function currentVerdict(event) {
  const { sandbox, exe, method, path, message } = event;
  const target = targetOf(event);
  if (!target || !event.rule.startsWith("network.")) return null;
  return get("check", { target, sandbox, process: exe, method, path, call: message }).catch(() => null);
}

/**
 * @param {LogEvent} event
 * @param {EventDetails | null} details
 * @param {Verdict | null} today
 */
function draw(event, details, today) {
  const decision = event.kind === "decision" && event.decision;
  render(byId("details-title"), decision ? hostAndPort(event) : event.message || event.kind);
  render(byId("details-badge"), decision ? badge(decision) : h("span.badge", {}, event.kind));
  const traffic = details?.traffic;
  render(
    byId("details-body"),
    decision && why(event, today),
    section(decision ? "Connection" : "Event", [
      ["Time", dateAndTime(event.time)],
      ["Count", event.count > 1 && number(event.count)],
      ["Protocol", event.protocol?.toUpperCase()],
      ["Request", event.method && code(`${event.method} ${event.path ?? ""}`)],
      ["Call", decision && event.message && code(event.message)],
      [event.decision === "deny" ? "Address" : "Address dialled", event.address && code(event.address)],
      ["Sent", traffic && bytes(traffic.sent)],
      ["Received", traffic && bytes(traffic.received)],
      ["Duration", traffic && duration(traffic.seconds) + (traffic.open ? ", still open" : "")],
      ["File", event.kind === "file" && event.path && code(event.path)],
      ["Decision", !decision && event.decision && badge(event.decision)],
      ["Rule", !decision && event.rule && code(event.rule)],
      ["Written at", !decision && event.source && code(event.source)],
      ["Error", event.error],
    ]),
    section("Program", [
      ["Name", event.trigger],
      [
        "Command line",
        details?.command ? code(details.command) : decision && details && "No longer in memory",
      ],
      ["Executable", event.exe && code(event.exe)],
      ["Process", event.pid > 0 && String(event.pid)],
      ["Sandbox", event.sandbox],
      ["Run", event.run && code(event.run)],
    ]),
  );
  const narrow = () => {
    dialog.close();
    setFilter({ host: event.host });
  };
  render(
    byId("details-actions"),
    decision && h("button.small", { onclick: narrow }, "Show only this host"),
    blockButton(event),
    today?.decision !== "allow" && allowButton(event),
  );
}

/**
 * @param {LogEvent} event
 * @param {Verdict | null} today
 */
function why(event, today) {
  const differs = today && today.decision !== event.decision;
  return h(
    `section.why.${event.decision}`,
    {},
    h("h3", {}, "Why"),
    h("p", {}, explanation(event)),
    facts([
      ["Rule", code(event.rule)],
      ["Written at", event.source && code(event.source)],
      hintFact(event.hint),
      [
        "Policy now",
        differs && h("span", {}, badge(today.decision), " ", today.source && code(today.source)),
      ],
    ]),
  );
}

/** @param {LogEvent} event */
function explanation({ decision, rule }) {
  if (decision === "audit") return "The policy denies this, but the sandbox only audits, so it passed.";
  if (decision === "ask") return "The policy asks about this, so it was held for an answer.";
  if (rule.startsWith("network.default"))
    return `No rule matches it, and the sandbox's default is ${decision}.`;
  if (rule.startsWith("network.")) return `Of the rules that match, the most specific says ${decision}.`;
  if (rule.startsWith("providers=")) return "A provider that the policy lists uses this host.";
  if (rule.startsWith("ask."))
    return `It was held for an answer, and ${decision === "allow" ? "was" : "was not"} approved.`;
  return "One of OpenShell's own guards decided this.";
}

/**
 * @param {string} title
 * @param {[string, Child][]} pairs
 */
function section(title, pairs) {
  return pairs.some(([, value]) => value) && h("section", {}, h("h3", {}, title), facts(pairs));
}
