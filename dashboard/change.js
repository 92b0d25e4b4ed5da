// Allows or blocks a destination, once its owner has seen the change to the YAML.

import { changed, send, session } from "./api.js";
import { byId, h, render } from "./dom.js";
import { targetOf } from "./format.js";
import { code, failure, icon, toast } from "./parts.js";

/** @import { Change, Edit, EditResult, LogEvent } from "./types.js" */

const dialog = byId("change", HTMLDialogElement);
const confirm = byId("change-confirm", HTMLButtonElement);
/** @type {Edit | undefined} */
let proposed;

/**
 * Nothing, unless this session may edit and a rule could allow it.
 * @param {LogEvent} event
 */
export function allowButton(event) {
  return allowButtonFor(targetOf(event), event.sandbox, event.hint, [event.method, event.path]);
}

/**
 * @param {string | null} target
 * @param {string} sandbox
 * @param {string | null} [hint] The command that would allow it, or else why none would.
 * @param {(string | undefined)[] | null} [request] The method and the path that were judged.
 */
export function allowButtonFor(target, sandbox, hint, request) {
  if (!session.admin || !target || !hint?.startsWith("openshell policy allow ")) return null;
  // Only the word after the target is the gateway's own. A path may follow, which the program chose.
  const flag = hint.split(" ")[4];
  const flags = { private: flag === "--private", tcp: flag === "--tcp" };
  const [method, path] = (flag === "--method" && request) || [];
  return button("button.small.grant", { action: "allow", target, sandbox, method, path, ...flags }, "Allow");
}

/**
 * Nothing, unless this session may edit and no deny rule or guard stops it already.
 * @param {LogEvent} event
 * @param {boolean} [terse] An icon in place of the word.
 */
export function blockButton(event, terse = false) {
  const target = targetOf(event);
  const settled = event.decision === "deny" && !/^(network\.default|ask\.)/.test(event.rule);
  if (!session.admin || !target || settled) return null;
  const edit = /** @type {Edit} */ ({ action: "deny", target, sandbox: event.sandbox });
  return terse
    ? button("button.small.quiet.square", edit, icon("deny"))
    : button("button.small.block", edit, "Block");
}

/**
 * @param {string} name
 * @param {Edit} edit
 * @param {import("./dom.js").Child} content
 */
function button(name, edit, content) {
  const label = `${verb(edit)} ${edit.target}`;
  const element = h(name, { type: "button", "aria-label": label, title: label }, content);
  element.onclick = (click) => {
    click.stopPropagation();
    propose(edit);
  };
  return element;
}

/** @param {Edit} edit */
const verb = (edit) => (edit.action === "allow" ? "Allow" : "Block");

/** @param {Edit} edit */
async function propose(edit) {
  proposed = edit;
  render(byId("change-title"), `${verb(edit)} ${edit.target}?`);
  render(confirm, verb(edit));
  confirm.className = edit.action === "allow" ? "primary" : "primary danger";
  confirm.disabled = true;
  confirm.onclick = () => apply(edit);
  const preview = await submit(edit, false);
  if (proposed !== edit) return;
  if (preview?.changes.length) {
    render(byId("change-body"), consequence(edit), ...preview.changes.map(difference));
    confirm.disabled = false;
  } else if (preview) {
    render(byId("change-body"), h("p", {}, preview.message));
  }
  dialog.showModal();
}

/** @param {Edit} edit */
async function apply(edit) {
  confirm.disabled = true;
  const result = await submit(edit, true);
  if (!result) return;
  dialog.close();
  byId("details", HTMLDialogElement).close();
  const done = edit.action === "allow" ? "is allowed. The program can retry now." : "is blocked.";
  toast(result.applied ? `${edit.target} ${done}` : result.message);
  changed();
}

/**
 * @param {Edit} edit
 * @param {boolean} apply
 * @returns {Promise<EditResult | undefined>} Nothing if it was refused, and the dialog says why.
 */
async function submit(edit, apply) {
  try {
    return await (await send("POST", "rules", { ...edit, apply })).json();
  } catch (error) {
    if (proposed === edit) render(byId("change-body"), failure(error));
  }
}

/** @param {Edit} edit */
function consequence(edit) {
  const effect = edit.action === "allow" ? " will be able to reach it." : " will be cut off from it at once.";
  return h(
    "p",
    {},
    "Programs in the sandbox ",
    code(edit.sandbox),
    ...(edit.method ? [" will be able to send it ", code(`${edit.method} ${edit.path}`), "."] : [effect]),
    edit.private && h("strong", {}, " This name leads to an address inside your network."),
    edit.tcp && h("strong", {}, " Any protocol will pass on this port, with no name checked on the wire."),
  );
}

/** @param {Change} change */
function difference({ file, line, removed, added }) {
  /** @type {(tag: string, sign: string, lines: string[]) => HTMLElement[]} */
  const rows = (tag, sign, lines) =>
    lines.map((text, index) => h(tag, {}, h("span", {}, `${line + index} ${sign}`), code(text.trimEnd())));
  return h(
    "figure.diff",
    {},
    h("figcaption", {}, file),
    ...rows("del.deny", "−", removed),
    ...rows("ins.allow", "+", added),
  );
}
