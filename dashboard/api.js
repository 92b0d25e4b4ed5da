// Requests to the gateway, with the token.

/** @typedef {Record<string, string | number | undefined>} Query */

export const session = { token: "", admin: false };

/** Tells of `refused` (the token no longer works) and `changed` (this page changed something). */
export const gateway = new EventTarget();

const PATIENCE = 30_000;
let skew = 0;

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The gateway's time, which a viewer on another machine may not share. */
export const now = () => Date.now() + skew;

/**
 * @param {string} path
 * @param {Query} [query]
 * @returns {Promise<any>} One of the shapes in types.js.
 */
export async function get(path, query) {
  return (await request(path, query)).json();
}

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export function send(method, path, body) {
  return request(path, {}, { method, body: body && JSON.stringify(body) });
}

/** Has every panel refreshed now. */
export function changed() {
  gateway.dispatchEvent(new Event("changed"));
}

/**
 * @param {string} path
 * @param {Query} [query] Empty values are left out.
 * @param {RequestInit} [options]
 */
export async function request(path, query = {}, options = {}) {
  const url = new URL(`/openShell/api/${path}`, location.origin);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") url.searchParams.set(name, String(value));
  }
  const headers = new Headers(options.body ? { "Content-Type": "application/json" } : {});
  if (session.token) headers.set("Authorization", `Bearer ${session.token}`);
  const signal = AbortSignal.timeout(PATIENCE);
  const response = await fetch(url, { signal, redirect: "error", ...options, headers }).catch(() => {
    throw new ApiError(0, "The gateway does not answer.");
  });
  // The header counts whole seconds.
  const ahead = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
  skew = Math.abs(ahead) > 3000 ? ahead : 0;
  if (response.ok) return response;
  if (response.status === 401) gateway.dispatchEvent(new Event("refused"));
  const reply = await response.json().catch(() => ({}));
  throw new ApiError(response.status, reply.error ?? `The gateway answered ${response.status}.`);
}
