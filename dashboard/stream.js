// Follows the gateway's events, and takes up again where it left off.

import { ApiError, get, request } from "./api.js";
import { pause } from "./schedule.js";

/** @import { LogEvent } from "./types.js" */

/** The gateway sends an empty line every ten seconds, so a longer silence is a dead connection. */
const SILENCE = 25_000;

/**
 * @param {object} listener
 * @param {(events: LogEvent[]) => void} listener.events In order, each once.
 * @param {() => void} listener.restart What came before does not lead up to what follows: fetch it anew.
 * @param {(live: boolean) => void} listener.state
 */
export async function follow(listener) {
  /** @type {LogEvent | undefined} */
  let last;
  for (let failures = 0; ; failures++) {
    try {
      if (!last || !(await isLogged(last))) {
        [last] = await get("events", { last: 1 });
        listener.restart();
      }
      for await (const events of batches(last?.id ?? 0)) {
        failures = 0;
        listener.state(true);
        if (!events.length) continue;
        if (events[0].id !== (last?.id ?? 0) + 1) listener.restart();
        last = events.at(-1);
        listener.events(events);
      }
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
    }
    listener.state(false);
    await pause(Math.min(250 * 2 ** failures, 3000));
  }
}

/**
 * Ids start again if the log is deleted, so the event with this id may be another.
 * @param {LogEvent} event
 */
async function isLogged({ id, time }) {
  /** @type {LogEvent[]} */
  const [found] = await get("events", { after: id - 1, before: id + 1, last: 1 });
  return found?.time === time;
}

/**
 * @param {number} after
 * @returns {AsyncGenerator<LogEvent[]>}
 */
async function* batches(after) {
  const control = new AbortController();
  const watch = () => setTimeout(() => control.abort(), SILENCE);
  let watchdog = watch();
  try {
    const { body } = await request("stream", { after }, { signal: control.signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    // A broken connection ends the stream, as a closed one does.
    const next = async () => (await reader?.read().catch(() => undefined))?.value;
    for (let chunk; (chunk = await next()) !== undefined;) {
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = (unfinished + chunk).split("\n");
      unfinished = lines.pop() ?? "";
      yield lines.filter(Boolean).map((line) => JSON.parse(line));
    }
  } finally {
    clearTimeout(watchdog);
    control.abort();
  }
}
