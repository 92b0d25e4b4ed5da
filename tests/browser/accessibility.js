// axe-core finds nothing serious in any view, light or dark, wide or narrow, and nothing overflows.

import assert from "node:assert/strict";
import axe from "axe-core";
import { button, row, scene, shows, signedInUrl } from "./scene.js";

async function audit(page, where) {
  const { violations } = await page.evaluate(`${axe.source}; axe.run({ resultTypes: ["violations"] })`);
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const found = serious.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
  );
  assert.deepEqual(found, [], where);
  assert.ok(
    await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
    `${where} overflows`,
  );
}

await scene(async ({ agent, open }) => {
  const url = signedInUrl();
  const outside = await open(url.split("#")[0]);
  await outside.getByLabel("Token").fill("wrong");
  await outside.keyboard.press("Enter");
  await shows(outside.locator("#signin"), "not accepted");
  await audit(outside, "sign-in");
  await outside.getByLabel("Token").fill(url.split("=")[1]);
  await outside.keyboard.press("Enter");
  await shows(outside.locator("#processes"), "Nothing is running");
  await audit(outside, "empty");
  const background = () => outside.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await button(outside, "Switch theme").click();
  await outside.reload();
  await button(outside, "Sign out").click();
  await outside.getByLabel("Token").waitFor();
  assert.notEqual(await background(), light);
  await outside.close();

  const python = await agent();
  await python("socket.setdefaulttimeout(300), http('bad.example.com')");
  await python("(kept := tls(connect('good.example.com', 443), 'good.example.com'))");
  python("https('ask.example.com')");
  for (const [colorScheme, width] of [
    ["light", 1440],
    ["dark", 1440],
    ["light", 360],
  ]) {
    const page = await open(url, { colorScheme, viewport: { width, height: 800 }, reducedMotion: "reduce" });
    const check = (view) => audit(page, `${view}, ${colorScheme}, ${width} wide`);
    await shows(page.locator("main"), "wants to reach", "bad.example.com", "allow rules");
    await check("activity");
    await row(page, "bad.example.com").locator(".opener").click();
    await shows(page.locator("#details"), "Command line");
    await check("details");
    await button(page.locator("#details"), "Allow bad.example.com:80").click();
    await shows(page.locator("#change"), "main.yaml");
    await check("change");
    await page.goto(new URL("?tab=connections", url).href);
    await shows(page.locator("#connections-rows"), "good.example.com");
    await check("connections");
    await page.getByRole("link", { name: "Rules" }).click();
    await page.getByLabel("Host and port").fill("bad.example.com");
    await page.keyboard.press("Enter");
    await shows(page.locator("#view-rules"), "Would be denied", "good.example.com");
    await check("rules");
    await page.close();
  }
});
