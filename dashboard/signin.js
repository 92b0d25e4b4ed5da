// Finds a token: in the URL's fragment, in this tab's storage, or by asking.

import { ApiError, gateway, get, session } from "./api.js";
import { byId, render } from "./dom.js";
import { failure } from "./parts.js";
import { pause } from "./schedule.js";
import { stored } from "./storage.js";

const kept = stored("sessionStorage", "token");
const ELSEWHERE = "That token can make changes, so it is not accepted at this address. Use a viewing token.";

/** Resolves once `session` holds a token that works. */
export async function signIn() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname + location.search);
  addEventListener("hashchange", () => /^#(token|view)=/.test(location.hash) && location.reload());

  /** @type {{admin: boolean}} */
  const { admin } = await patiently(() => get("origin", { origin: location.origin }));
  // On any other origin the agent's own pages may run, so the admin token is neither kept nor sent.
  const offered = (admin && fragment.get("token")) || fragment.get("view") || kept.get();
  let problem = !admin && fragment.has("token") ? ELSEWHERE : "";
  let token = offered || (await ask(admin, problem));
  while ((problem = await tryToken(token, admin))) token = await ask(admin, problem);

  kept.set(token);
  byId("signin").hidden = true;
  byId("token", HTMLInputElement).value = "";
  gateway.addEventListener("refused", signOut);
}

export function signOut() {
  kept.set("");
  location.reload();
}

/**
 * @param {string} token
 * @param {boolean} adminOrigin
 * @returns {Promise<string>} Why it does not work, or nothing if it does.
 */
async function tryToken(token, adminOrigin) {
  if (!adminOrigin && token.startsWith("admin-")) return ELSEWHERE;
  let problem = "That token was not accepted.";
  if (/^[ -~]+$/.test(token)) {
    session.token = token;
    try {
      session.admin = (await patiently(() => get("session"))).access === "admin";
      if (adminOrigin || !session.admin) return "";
      problem = ELSEWHERE;
    } catch (error) {
      if (error instanceof ApiError && error.status === 403) problem = ELSEWHERE;
    }
  }
  session.token = "";
  kept.set("");
  return problem;
}

/**
 * @param {boolean} adminOrigin
 * @param {string} problem
 * @returns {Promise<string>}
 */
function ask(adminOrigin, problem) {
  const input = byId("token", HTMLInputElement);
  byId("signin").hidden = false;
  byId("signin-admin").hidden = !adminOrigin;
  byId("signin-view").hidden = adminOrigin;
  render(byId("token-label"), adminOrigin ? "Token" : "Viewing token");
  render(byId("signin-problem"), problem && failure(problem));
  input.value = "";
  input.focus();
  return new Promise((resolve) => {
    byId("signin-form").onsubmit = (event) => {
      event.preventDefault();
      resolve(input.value.trim());
    };
  });
}

/**
 * Waits out a gateway that is down, since the fragment has gone and a reload would lose it.
 * @template T
 * @param {() => Promise<T>} attempt
 */
async function patiently(attempt) {
  for (;;) {
    try {
      byId("offline").hidden = true;
      return await attempt();
    } catch (error) {
      if (error instanceof ApiError && [401, 403].includes(error.status)) throw error;
      byId("offline").hidden = false;
      await pause(1000);
    }
  }
}
