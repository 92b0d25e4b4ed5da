// Signs in, then keeps the panels fed: the log from the stream, and the rest by asking.

import { ApiError, changed, gateway, get, session } from "./api.js";
import { showBlocked } from "./blocked.js";
import { refreshConnections } from "./connections.js";
import { byId, render } from "./dom.js";
import { offerSandboxes } from "./filter.js";
import { number } from "./format.js";
import { currentView, decorate, startNavigation } from "./frame.js";
import { addEvents, restartLog, startLog, togglePause } from "./log.js";
import { reason, toast } from "./parts.js";
import { showPolicy } from "./policy.js";
import { showProcesses } from "./processes.js";
import { refreshQuestions, startQuestions } from "./questions.js";
import { offerRulesOf, refreshRules } from "./rules.js";
import { paced } from "./schedule.js";
import { signIn, signOut } from "./signin.js";
import { follow } from "./stream.js";
import { showTimeline } from "./timeline.js";

/** @import { Status, Summary } from "./types.js" */

let live = false;

/** Questions are fetched in a hidden tab too, which is when a notification matters. */
const questions = paced(100, () => refreshQuestions().catch(report));
const panels = paced(250, () => document.hidden || refreshPanels().catch(report));
const afterTraffic = paced(1000, panels);

decorate();
await signIn();
byId("app").hidden = byId("tabs").hidden = byId("session").hidden = false;
byId("view-only").hidden = session.admin;
byId("signout").onclick = signOut;
startLog();
startQuestions();
startNavigation(panels, togglePause);
gateway.addEventListener("changed", refresh);
document.addEventListener("visibilitychange", refresh);
setInterval(() => live && refresh(), 2000);
follow({
  restart: restartLog,
  state: showLink,
  events(events) {
    addEvents(events);
    if (events.some((event) => event.decision === "ask")) questions();
    if (events.some((event) => event.kind === "reload")) changed();
    else afterTraffic();
  },
});

function refresh() {
  panels();
  questions();
}

async function refreshPanels() {
  /** @type {Status} */
  const status = await get("status");
  const names = status.sandboxes.map((sandbox) => sandbox.name);
  const open = status.runs.reduce((all, run) => all + run.connections, 0);
  showPolicy(status);
  offerSandboxes(names);
  offerRulesOf(names, status.runs);
  render(byId("open-count"), open > 0 && number(open));
  render(byId("version"), `OpenShell ${status.version}`);
  if (currentView() === "connections") return refreshConnections(open);
  if (currentView() === "rules") return refreshRules();
  /** @type {[Summary, Parameters<typeof showProcesses>[1]]} */
  const [summary, processes] = await Promise.all([get("summary"), get("processes")]);
  showTimeline(summary.timeline);
  showBlocked(summary.blocked);
  showProcesses(status.runs, processes);
}

/** @param {boolean} connected */
function showLink(connected) {
  if (connected && live) return;
  live = connected;
  byId("offline").hidden = live;
  byId("link").className = live ? "link allow" : "link ask";
  render(byId("link"), live ? "Live" : "Reconnecting");
  if (live) refresh();
}

/** @param {unknown} error */
function report(error) {
  // A gateway that is down has its own banner.
  const down = error instanceof ApiError && [0, 502, 503].includes(error.status);
  if (!down) toast(reason(error), "warning");
}
