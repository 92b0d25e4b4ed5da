// On the site that it shares with OpenClaw, the page views, and never handles the admin token.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { eventually, row, scene, shows, signedInUrl } from "./scene.js";

const SITE = "https://claw.localhost";
const options = { ignoreHTTPSErrors: true };

await scene(async ({ agent, open }) => {
  const python = await agent();
  const [admin, viewer] = [signedInUrl(), signedInUrl("--view")].map((url) => new URL(url).hash);
  const secret = admin.split("=")[1];
  const sent = [];
  const record = (page) => page.on("request", (request) => sent.push(request.headers().authorization ?? ""));
  // Caddy listens a moment before it has its certificate.
  const page = await eventually(() => open(`${SITE}/openShell/dashboard${admin}`, options, record));
  const token = page.getByLabel("Viewing token");

  await shows(page.locator("#signin"), "view-only", "not accepted at this address");
  assert.equal(new URL(page.url()).hash, "");
  await token.fill(secret);
  await token.press("Enter");
  await eventually(async () => assert.equal(await token.inputValue(), ""));
  assert.ok(await page.locator("#app").isHidden());

  await token.fill("claw-token");
  await token.press("Enter");
  await shows(page.locator("#session"), "View only", "Live");
  await python("http('bad.example.com')");
  await row(page, "bad.example.com").click();
  await shows(page.locator("#details"), "openshell policy allow bad.example.com:80");
  assert.equal(await page.locator("button[aria-label^=Allow], button[aria-label^=Block]").count(), 0);

  assert.ok(sent.includes("Bearer claw-token") && !sent.join().includes(secret));
  assert.ok(!(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage]))).includes(secret));
  assert.deepEqual(await page.context().cookies(), []);

  const edit = (bearer) =>
    fetch("api/rules", {
      method: "POST",
      headers: { Authorization: `Bearer ${bearer}`, "Content-Type": "application/json" },
      body: JSON.stringify({ action: "allow", target: "bad.example.com:80", sandbox: "lab", apply: true }),
    }).then((response) => response.status);
  for (const bearer of ["claw-token", secret]) assert.equal(await page.evaluate(edit, bearer), 403);
  assert.equal(await python("http('bad.example.com')"), "403");

  const linked = await open(`${SITE}/openShell/dashboard${viewer}`, options);
  await shows(linked.locator("body"), "View only", "bad.example.com");

  const openclaw = createServer((_, response) => response.end("OpenClaw's page")).listen(18789, "127.0.0.1");
  await once(openclaw.unref(), "listening");
  const neighbour = await page.context().browser().newPage(options);
  assert.equal(await (await neighbour.goto(`${SITE}/chat`)).text(), "OpenClaw's page");
  openclaw.closeAllConnections();
});
