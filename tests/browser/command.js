// A held command shows as text, and goes the way it is answered.

import assert from "node:assert/strict";
import { button, policyText, row, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  const card = page.locator(".question");
  const touch = (name) => python(`__import__('os').system("touch '${name}' 2>/dev/null") >> 8`);

  const denied = touch("<b>no");
  await shows(card, "wants to run", "touch '<b>no'", "1 command held");
  await button(card, "Deny").click();
  assert.equal(await denied, "126");
  await shows(row(page, "ask.declined"), "command touch");

  const allowed = touch("yes");
  await card.filter({ hasText: "touch yes" }).getByRole("combobox").selectOption("always");
  await button(card, "Allow").click();
  await shows(page.locator("#change"), "approved");
  await button(page.locator("#change"), "Allow").click();
  assert.equal(await allowed, "0");
  assert.match(policyText(), /approved:[^]*"touch yes"/);
});
