// The destinations that were denied most often.

import { allowButton, blockButton } from "./change.js";
import { openDetails } from "./details.js";
import { byId, h, render } from "./dom.js";
import { number, protocolTag } from "./format.js";
import { badge, destination, empty } from "./parts.js";

/** @import { Blocked } from "./types.js" */

const FEW = 5;
const more = byId("blocked-more");
/** @type {Blocked[]} */
let entries = [];
let expanded = false;

more.onclick = () => {
  expanded = !expanded;
  showBlocked(entries);
};

/** @param {Blocked[]} blocked The most frequent first. */
export function showBlocked(blocked) {
  entries = blocked;
  const mixed = blocked.some((entry) => entry.sandbox !== blocked[0].sandbox);
  const items = blocked.slice(0, expanded ? undefined : FEW).map((entry) => item(entry, mixed));
  render(
    byId("blocked"),
    items.length
      ? h("ol.list", {}, ...items)
      : empty("allow", "Nothing has been blocked", "What a skill needs and lacks will show here."),
  );
  more.hidden = blocked.length <= FEW;
  render(more, expanded ? "Show fewer" : `Show top ${blocked.length}`);
}

/**
 * @param {Blocked} entry
 * @param {boolean} nameSandbox
 */
function item(entry, nameSandbox) {
  const { sandbox, host, port, count } = entry;
  const kind = protocolTag(entry);
  const about = [entry.trigger, nameSandbox && sandbox, kind].filter(Boolean).join(" · ");
  const actions = entry.allowed_now
    ? [badge("allow", "Allowed now")]
    : [allowButton(entry), blockButton(entry, true) ?? h("span.gap")];
  return h(
    "li",
    { "data-key": `${sandbox} ${host} ${port} ${kind}` },
    h(
      "div.tally",
      {},
      number(count),
      h("progress", { max: entries[0].count, value: count, "aria-hidden": "true" }),
    ),
    h(
      "button.opener.stacked",
      { onclick: () => openDetails(entry) },
      destination(entry),
      h("small.clip", {}, about),
    ),
    h("div.buttons", {}, ...actions),
  );
}
