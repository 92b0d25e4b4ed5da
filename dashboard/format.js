// Numbers, times and destinations as text.

/** @import { LogEvent } from "./types.js" */

const NUMBER = new Intl.NumberFormat();
const SECOND = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const FULL = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/** @param {number} time */
export const minute = (time) => MINUTE.format(time);

/** @param {string} time */
export const dateAndTime = (time) => FULL.format(new Date(time));

/**
 * The time of day, or the day and minute when it was not today.
 * @param {string} time
 */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? SECOND.format(date) : `${DAY.format(date)} ${MINUTE.format(date)}`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min`;
  const hours = Math.floor(minutes / 60);
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** @param {number} milliseconds */
export function ago(milliseconds) {
  return milliseconds < 5000 ? "just now" : `${duration(milliseconds / 1000)} ago`;
}

/** @param {{host?: string, port: number}} place */
export function hostAndPort({ host = "", port }) {
  if (!port) return host;
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/**
 * A word for traffic that is not a TCP connection.
 * @param {LogEvent} event
 */
export const protocolTag = ({ protocol = "" }) =>
  ["udp", "icmp", "raw", "dns"].includes(protocol) ? protocol.toUpperCase() : "";

/**
 * The connection that a rule would have to name, if any could. A lone lookup most likely meant port 443.
 * @param {LogEvent} event
 */
export function targetOf({ kind, host, port, protocol = "raw" }) {
  if (kind !== "decision" || ["udp", "icmp", "raw"].includes(protocol)) return null;
  return hostAndPort({ host, port: protocol === "dns" ? 443 : port });
}
