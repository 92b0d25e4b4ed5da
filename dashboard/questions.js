// Connections and commands that an `ask` rule holds: a card with a countdown for each, and a notification.

import { changed, get, now, send, session } from "./api.js";
import { propose } from "./change.js";
import { byId, h, printable, render } from "./dom.js";
import { hostAndPort, plural } from "./format.js";
import { code, reason, toast } from "./parts.js";

/** @import { Question } from "./types.js" */
/** @typedef {{question: Question, seen: number, menu: HTMLSelectElement, notification?: Notification}} Held */

const SCOPES = {
  once: "This once",
  run: "For this run",
  project: "Project (writes a rule)",
  always: "Always (writes a rule)",
};
const CARDS = 5;
/** A program can withdraw one question to slide another under the pointer, so a card that moved waits. */
const SETTLING = 600;

/** @type {Map<number, Held>} */
const held = new Map();
/**
 * Which question is in each place, and since when.
 * @type {{id: number, since: number}[]}
 */
let places = [];

export function startQuestions() {
  const bell = byId("notify");
  bell.hidden = window.Notification?.permission !== "default";
  bell.onclick = async () => {
    const permission = await Notification.requestPermission();
    bell.hidden = permission !== "default";
    if (permission === "granted") toast("You will be notified when a connection waits for an answer.");
  };
  setInterval(() => held.size && draw(), 250);
}

export async function refreshQuestions() {
  /** @type {Question[]} */
  const questions = await get("approvals");
  for (const id of held.keys()) if (!questions.some((question) => question.id === id)) forget(id);
  for (const question of questions) {
    const known = held.get(question.id) ?? {
      seen: now(),
      menu: scopeMenu(question),
      notification: notify(question),
    };
    held.set(question.id, { ...known, question });
  }
  draw();
}

function draw() {
  for (const [id, { question }] of held) if (Date.parse(question.expires) < now()) forget(id);
  const present = new Map(
    [...byId("questions").children].map((card) => [card.getAttribute("data-key"), card]),
  );
  const shown = [...held.values()].slice(0, CARDS);
  const time = performance.now();
  places = shown.map(({ question: { id } }, index) =>
    places[index]?.id === id ? places[index] : { id, since: time },
  );
  const cards = shown.map((entry, index) => {
    const element = present.get(String(entry.question.id)) ?? card(entry);
    render(element.children[0], ...countdown(entry));
    render(element.children[1], ...wording(entry.question));
    for (const button of element.querySelectorAll("button"))
      button.disabled = time - places[index].since < SETTLING;
    return element;
  });
  render(
    byId("questions"),
    ...cards,
    held.size > CARDS && h("small", {}, `${held.size - CARDS} more are waiting.`),
  );
  document.title = held.size ? `(${held.size}) OpenShell` : "OpenShell";
}

/** @param {number} id */
function forget(id) {
  held.get(id)?.notification?.close();
  held.delete(id);
}

/** @param {Held} entry */
function card(entry) {
  const { id } = entry.question;
  const controls = session.admin
    ? [
        entry.menu,
        h("button", { onclick: () => answer(entry, false) }, "Deny"),
        h("button.primary", { onclick: () => answer(entry, true) }, "Allow"),
      ]
    : [code(`openshell approvals allow ${id}`)];
  const attributes = { "data-key": id, role: "group", "aria-label": `Allow ${subject(entry.question)}?` };
  return h(
    "div.question",
    attributes,
    h("div.countdown", { role: "timer" }),
    h("div.grow"),
    h("div.buttons", {}, ...controls),
  );
}

/** @param {Held} entry */
function countdown({ question, seen }) {
  const end = Date.parse(question.expires);
  const left = Math.max(0, end - now());
  return [
    `${Math.ceil(left / 1000)} s`,
    h("progress", { max: end - seen, value: left, "aria-hidden": "true" }),
  ];
}

/** @param {Question} question */
function wording(question) {
  const { trigger, request, overrides, calls, why, sandbox, exe, waiting, command, folder } = question;
  const isRequest = question.reason !== undefined;
  const count = !isRequest && `${plural(waiting, command ? "command" : "connection")} held`;
  const about = [sandbox, exe, folder && `in ${folder}`, count, "denied if nobody answers"];
  return [
    h(
      "p",
      {},
      h("strong", {}, trigger || "A program"),
      command ? " wants to run " : question.file ? " wants to use " : " wants to reach ",
      command ? h("code.command", { tabindex: 0 }, command) : h("strong", {}, subject(question)),
      request && h("span", {}, " ", code(`${[request[0], ...overrides].join(" as ")} ${request[1]}`)),
    ),
    calls.length > 0 && h("p", {}, h("code.command", { tabindex: 0 }, calls.join("\n"))),
    why && h("p", {}, `Asked because ${why}.`),
    question.reason && h("p", {}, "In the agent's own words: ", h("q", {}, question.reason)),
    h("small", {}, about.filter(Boolean).join(" · ")),
  ];
}

/** @param {Question} question */
function subject(question) {
  if (question.file) return `${question.file} (${question.mode})`;
  return question.command ?? hostAndPort(question);
}

/** @param {Question} question */
function scopeMenu(question) {
  // A request holds no connection that could be let through once.
  const scopes = Object.entries(SCOPES).filter(
    ([scope]) => scope !== "once" || question.reason === undefined,
  );
  const options = scopes.map(([value, label]) => h("option", { value }, label));
  return /** @type {HTMLSelectElement} */ (h("select", { "aria-label": "For how long" }, ...options));
}

/**
 * @param {Held} entry
 * @param {boolean} allow
 */
async function answer({ question, menu }, allow) {
  const [target, scope] = [subject(question), menu.value];
  const done = `${allow ? "Allowed" : "Denied"} ${target}.`;
  const post = (/** @type {boolean} */ apply) =>
    send("POST", `approvals/${question.id}`, { allow, scope, apply });
  if (scope === "always") {
    const consequence = h(
      "p",
      {},
      "This answers the question, now and for every run of the sandbox ",
      code(question.sandbox),
      ".",
    );
    return propose({ action: allow ? "allow" : "deny", target, consequence, done, post });
  }
  try {
    await post(true);
    toast(done);
  } catch (error) {
    toast(reason(error), "warning");
  }
  changed();
}

/** @param {Question} question */
function notify(question) {
  if (window.Notification?.permission !== "granted") return undefined;
  try {
    const notification = new Notification(printable(`Allow ${subject(question)}?`), {
      body: printable(`${question.trigger} is waiting in the sandbox ${question.sandbox}.`),
      tag: `openshell-${question.id}`,
    });
    notification.onclick = () => window.focus();
    return notification;
  } catch {
    // Phones allow notifications only from a service worker. The card and the title remain.
    return undefined;
  }
}
