// A held connection shows with a countdown and a notification, and goes the way it is answered.

import assert from "node:assert/strict";
import { button, eventually, policyText, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  await python("socket.setdefaulttimeout(60)");
  const page = await open(undefined, { permissions: ["notifications"] }, (page) =>
    page.addInitScript(() => {
      window.notified = [];
      window.Notification = class extends Notification {
        constructor(title, options) {
          super(title, options);
          window.notified.push(title);
        }
      };
    }),
  );
  const card = page.locator(".question");
  const seconds = async () => parseInt(await card.getByRole("timer").innerText());

  const first = python("https('yes.example.com')");
  await shows(card, "python", "yes.example.com:443");
  const left = await seconds();
  await eventually(async () => assert.ok((await seconds()) < left));
  assert.equal(await page.title(), "(1) OpenShell");
  assert.deepEqual(await page.evaluate(() => window.notified), ["Allow yes.example.com:443?"]);
  await button(card, "Allow").click();
  assert.equal(await first, "200");
  assert.doesNotMatch(policyText(), /yes\.example\.com/);

  const second = python("https('no.example.com')");
  await button(card.filter({ hasText: "no.example.com" }), "Deny").click();
  assert.equal(await second, "TLSV1_ALERT_ACCESS_DENIED");

  const third = python("https('always.example.com')");
  await card.filter({ hasText: "always.example.com" }).getByRole("combobox").selectOption("always");
  const [change, before] = [page.locator("#change"), policyText()];
  await button(card, "Allow").click();
  await shows(change, "Allow always.example.com:443?", "main.yaml");
  await button(change, "Cancel").click();
  assert.equal(policyText(), before);
  await button(card, "Allow").click();
  await shows(change, "main.yaml");
  const lines = await change.locator("ins code").allTextContents();
  await button(change, "Allow").click();
  assert.equal(await third, "200");
  assert.match(lines.join(), /always\.example\.com/);
  assert.ok(policyText().includes(lines.join("\n")), policyText());
  await card.waitFor({ state: "detached" });

  const fourth = python("https('never.example.com')");
  await card.filter({ hasText: "never.example.com" }).getByRole("combobox").selectOption("always");
  await button(card, "Deny").click();
  await shows(change, "deny:", "never.example.com");
  assert.doesNotMatch(policyText(), /never\.example\.com/);
  await button(change, "Block").click();
  assert.equal(await fourth, "TLSV1_ALERT_ACCESS_DENIED");
  assert.match(policyText(), /deny:[^]*never\.example\.com/);
});
