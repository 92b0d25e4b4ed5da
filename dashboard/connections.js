// The connections that are open now.

import { changed, get, send, session } from "./api.js";
import { byId, h, render } from "./dom.js";
import { bytes, duration, number, plural } from "./format.js";
import { destination, empty, reason, toast } from "./parts.js";

/** @import { Connection } from "./types.js" */

const SHOWN = 200;
const search = byId("connections-search", HTMLInputElement);
/** @type {Connection[]} */
let open = [];
let total = 0;

search.oninput = draw;

/** @param {number} count Of all that are open, since the gateway lists only the newest. */
export async function refreshConnections(count) {
  open = await get("connections");
  total = Math.max(count, open.length);
  open.sort((a, b) => a.id - b.id);
  draw();
}

function draw() {
  const part = search.value.trim().toLowerCase();
  const found = open.filter(({ target, trigger, sandbox }) =>
    `${target} ${trigger} ${sandbox}`.toLowerCase().includes(part),
  );
  render(byId("connections-rows"), ...found.slice(0, SHOWN).map(row));
  const count =
    found.length > SHOWN
      ? `${SHOWN} of ${number(part ? found.length : total)}`
      : plural(found.length, "connection");
  render(byId("connections-count"), count);
  const nothing = part
    ? empty("search", "No connection matches", "The search looks at host, program and sandbox.")
    : empty("link", "No open connections", "Streams, sockets and downloads are listed while they last.");
  render(byId("connections-empty"), !found.length && nothing);
}

/** @param {Connection} connection */
function row(connection) {
  const { id, target, protocol, address, trigger, pid, sandbox } = connection;
  const closer = { "aria-label": `Close the connection to ${target}`, onclick: () => close(connection) };
  return h(
    "tr",
    { "data-key": id },
    h(
      "td",
      {},
      destination({ host: target, port: 0 }),
      h("small.clip", {}, `${protocol.toUpperCase()} ${address ?? ""}`),
    ),
    h(
      "td",
      {},
      h("span.clip", { title: trigger }, trigger || "unknown"),
      h("small.clip", {}, `${sandbox} · pid ${pid}`),
    ),
    h("td.figure.wide", {}, bytes(connection.sent)),
    h("td.figure.wide", {}, bytes(connection.received)),
    h("td.figure.wide", {}, duration(connection.seconds)),
    h("td.action", {}, session.admin && h("button.small", closer, "Close")),
  );
}

/** @param {Connection} connection */
async function close({ id, target }) {
  try {
    await send("DELETE", `connections/${id}`);
    toast(`Closed the connection to ${target}.`);
  } catch (error) {
    toast(reason(error), "warning");
  }
  changed();
}
