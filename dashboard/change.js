// Allows or blocks a destination, once its owner has seen the change to the YAML.

import { changed, send, session } from "./api.js";
import { byId, h, render } from "./dom.js";
import { targetOf } from "./format.js";
import { code, failure, icon, toast } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @import { Change, Edit, LogEvent } from "./types.js" */

/**
 * @typedef {object} Proposal
 * @property {"allow" | "deny"} action
 * @property {string} target
 * @property {Child} consequence
 * @property {string} done What to say once it is written.
 * @property {(apply: boolean) => Promise<Response>} post Without `apply`, its reply only lists the changes.
 */

const dialog = byId("change", HTMLDialogElement);
const confirm = byId("change-confirm", HTMLButtonElement);
/** @type {Proposal | undefined} */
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
 * @param {string} [hint] The command that would allow it, or else why none would.
 * @param {(string | undefined)[] | null} [request] The method and the path that were checked.
 */
export function allowButtonFor(target, sandbox, hint, request) {
  if (!session.admin || !target || !hint?.startsWith("openshell policy allow ")) return null;
  // Only the word after the target is the gateway's own. A path may follow, which the program chose.
  const flag = hint.split(" ")[4];
  // The button can't write a rule on tools, fields or repositories, and must not write a wider one.
  if (flag && !["--private", "--tcp", "--method", "--sandbox", "--policy"].includes(flag)) return null;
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
    propose({
      ...edit,
      consequence: consequence(edit),
      done: `${edit.target} ${edit.action === "allow" ? "is allowed. The program can retry now." : "is blocked."}`,
      post: (apply) => send("POST", "rules", { ...edit, apply }),
    });
  };
  return element;
}

/** @param {Edit | Proposal} edit */
const verb = ({ action }) => (action === "allow" ? "Allow" : "Block");

/**
 * Shows the lines that would change, and writes them if that is confirmed.
 * @param {Proposal} proposal
 */
export async function propose(proposal) {
  proposed = proposal;
  render(byId("change-title"), `${verb(proposal)} ${proposal.target}?`);
  render(confirm, verb(proposal));
  confirm.className = proposal.action === "allow" ? "primary" : "primary danger";
  confirm.disabled = true;
  confirm.onclick = () => apply(proposal);
  /** @type {Change[] | undefined} */
  const changes = (await submit(proposal, false))?.changes;
  if (proposed !== proposal) return;
  if (changes?.length) {
    render(byId("change-body"), proposal.consequence, ...changes.map(difference));
    confirm.disabled = false;
  } else if (changes) {
    render(byId("change-body"), h("p", {}, "The policy has this rule already."));
  }
  dialog.showModal();
}

/** @param {Proposal} proposal */
async function apply(proposal) {
  confirm.disabled = true;
  if (!(await submit(proposal, true))) return;
  dialog.close();
  byId("details", HTMLDialogElement).close();
  toast(proposal.done);
  changed();
}

/**
 * @param {Proposal} proposal
 * @param {boolean} apply
 * @returns The reply; or nothing if it was refused, and the dialog says why.
 */
async function submit(proposal, apply) {
  try {
    return await (await proposal.post(apply)).json();
  } catch (error) {
    if (proposed === proposal) render(byId("change-body"), failure(error));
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
