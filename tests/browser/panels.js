// The summary, the processes, the connections, the rules and the check, from empty to busy to broken.

import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { button, policyFile, policyText, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const page = await open();
  await shows(page.locator("main"), "Nothing has been blocked", "Nothing is running", "Last reload");
  await shows(page.locator("#policy .counts .allow"), "2");

  const python = await agent();
  await shows(page.locator("#processes"), "lab", "python");
  await python("[http(name + '.example.com') for name in ['rare', 'often', 'often', 'often']]");
  await shows(page.locator("#blocked .tally").first(), "3");
  await shows(page.locator("#blocked li").first(), "often.example.com:80");
  await shows(page.locator("#totals .deny"), "4");

  const kept =
    "request(kept := tls(connect('good.example.com', 443), 'good.example.com'), 'good.example.com')";
  assert.equal(await python(kept), "200");
  await page.getByRole("link", { name: "Connections" }).click();
  await button(page, "Close the connection to good.example.com:443").click();
  await shows(page.locator("#view-connections"), "No open connections");
  assert.match(await python("kept.recv(1)"), /^b''|RESET|EOF/);

  await page.getByRole("link", { name: "Rules" }).click();
  const rule = page.locator("#rules-rows tr").first();
  await shows(rule, "good.example.com", "main.yaml:6");
  await shows(rule.locator(".tally"), "1");
  await page.getByLabel("Search rules").fill("idle");
  await shows(rule, "idle.example.com");
  for (const [target, ...answer] of [
    ["good.example.com", "Would be allowed", "main.yaml:6"],
    ["http://good.example.com/page", "Would be denied", "good.example.com:80"],
  ]) {
    await page.getByLabel("Host and port").fill(target);
    await page.keyboard.press("Enter");
    await shows(page.locator("#verdict"), ...answer);
  }
  await page.getByLabel("Host and port").fill("not a host");
  await page.keyboard.press("Enter");
  await page.locator("#verdict .failure").waitFor();

  const good = policyText();
  appendFileSync(policyFile, "  alow: []\n");
  await shows(page.locator("#alerts"), "last good policy", "main.yaml:8", "alow: []");
  await page.goBack();
  await page.goBack();
  await shows(page.locator("#policy"), "failed at main.yaml:8");
  writeFileSync(policyFile, good);
  await page.locator("#alerts .alert").waitFor({ state: "detached" });
});
