// What every script shares. They run on a lab's host, started by tests/e2e/dashboard.rs.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE = 30_000;
const output = (program, ...words) => execFileSync(program, words, { encoding: "utf8" }).trim();

export const logFile = `${process.env.OPENSHELL_HOME}/logs/policy.jsonl`;
export const policyFile = `${process.env.OPENSHELL_HOME}/policies/main.yaml`;
export const policyText = () => readFileSync(policyFile, "utf8");
export const openshell = (...words) => output("openshell", ...words);
export const signedInUrl = (...flags) => openshell("dashboard", ...flags).match(/http\S+/)[0];
export const killGateway = () => process.kill(JSON.parse(openshell("status", "--json")).pid, "SIGKILL");

/** Tries until the check stops throwing. */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Waits until an element's text has all of these. */
export function shows(locator, ...texts) {
  return eventually(async () => {
    const seen = await locator.innerText();
    for (const text of texts) assert.ok(seen.includes(text), `no ${JSON.stringify(text)} in:\n${seen}`);
  });
}

/** The ids of the log's rows, from the top. */
export function shownIds(page) {
  return page.locator("#log-rows tr").evaluateAll((rows) => rows.map((row) => Number(row.dataset.id)));
}

/** The ids in the log file, newest first. */
export function loggedIds(last) {
  const lines = readFileSync(logFile, "utf8").trimEnd().split("\n");
  return lines
    .slice(-last)
    .map((line) => JSON.parse(line).id)
    .reverse();
}

export const row = (page, ...texts) =>
  texts.reduce((rows, hasText) => rows.filter({ hasText }), page.locator("#log-rows tr")).first();

export const button = (within, name) => within.getByRole("button", { name, exact: true });

/**
 * Plays a script, which fails if any page throws, breaks its CSP or asks for anything outside /openShell/.
 * `agent()` starts a run and gives a function that evaluates Python in it. `open()` gives a page.
 */
export async function scene(script) {
  const browser = await chromium.launch({
    executablePath: output("sh", "-c", "command -v chromium"),
    // Playwright's own flags turn off background networking.
    args: ["--disable-gpu", "--disable-quic"],
  });
  const [faults, runs] = [[], []];

  async function agent() {
    const words = ["run", "--", "python3", "-u", "-B", "-c", "from probe import *; obey()"];
    const run = spawn("openshell", words, { stdio: ["pipe", "pipe", "inherit"] });
    runs.push(run);
    const lines = createInterface(run.stdout)[Symbol.asyncIterator]();
    assert.equal((await lines.next()).value, "ready");
    return async (expression) => {
      run.stdin.write(`${expression}\n`);
      return (await lines.next()).value;
    };
  }

  async function open(url = signedInUrl(), options = {}, prepare = () => {}) {
    const page = await browser.newPage({
      viewport: { width: 1440, height: 900 },
      locale: "en-US",
      ...options,
    });
    page.setDefaultTimeout(PATIENCE);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "console",
      (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    const prefix = new URL("/openShell/", url).href;
    page.on("request", (request) => request.url().startsWith(prefix) || faults.push(request.url()));
    await prepare(page);
    await page.goto(url);
    return page;
  }

  try {
    await script({ agent, open });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
    for (const run of runs) run.kill();
  }
}
