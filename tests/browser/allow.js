// See a denial, see why, allow it, watch the retry pass; then block it again.

import assert from "node:assert/strict";
import { button, policyText, row, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  const [details, change] = [page.locator("#details"), page.locator("#change")];
  await shows(page.locator("#link"), "Live");
  assert.equal(new URL(page.url()).hash, "");
  assert.deepEqual(await page.context().cookies(), []);

  assert.equal(await python("https('new.example.com')"), "TLSV1_ALERT_ACCESS_DENIED");
  const denial = row(page, "Denied", "new.example.com:443");
  await shows(denial, "python", "network.default=deny");
  await denial.click();
  await shows(
    details,
    "No rule matches",
    "main.yaml:5",
    "from probe import",
    "openshell policy allow new.example.com",
  );

  const before = policyText();
  await button(details, "Allow new.example.com:443").click();
  await shows(change, "main.yaml");
  await shows(change.locator("ins").first(), "new.example.com");
  await button(change, "Cancel").click();
  assert.equal(policyText(), before);
  await button(details, "Allow new.example.com:443").click();
  await button(change, "Allow").click();
  await shows(page.locator("#toast"), "is allowed");
  assert.match(policyText(), /Keep this comment[^]*new\.example\.com/);

  assert.equal(await python("https('new.example.com')"), "200");
  await shows(page.locator("#blocked"), "new.example.com", "Allowed now");
  await row(page, "Allowed", "new.example.com:443").click();
  await shows(details, "network.allow=new.example.com", "Address dialled", "kB", "Duration");
  assert.match(await details.innerText(), /203\.0\.113\.10|2001:db8:2::10/);
  await page.keyboard.press("Escape");

  await button(row(page, "Allowed", "new.example.com"), "Block new.example.com:443").click();
  await button(change, "Block").click();
  await shows(page.locator("#toast"), "is blocked");
  assert.equal(await python("https('new.example.com')"), "TLSV1_ALERT_ACCESS_DENIED");

  assert.equal(await python("http('plain.example.com')"), "403");
  await button(page.locator("#blocked"), "Allow plain.example.com:80").click();
  await button(change, "Allow").click();
  await shows(page.locator("#toast"), "plain.example.com:80 is allowed");
  assert.equal(await python("http('plain.example.com')"), "200");
});
