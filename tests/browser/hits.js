// Rules on one host each have their own hits, which follow them through an edit and a restart.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { eventually, killGateway, policyFile, policyText, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  await page.getByRole("link", { name: "Rules" }).click();
  const rows = page.locator("#rules-rows tr");
  const counts = (wanted) =>
    eventually(async () => {
      const hits = async (hasText) => Number(await rows.filter({ hasText }).locator(".tally").innerText());
      for (const [rule, count] of Object.entries(wanted)) assert.equal(await hits(rule), count, rule);
    });

  await python("[https('good.example.com') for _ in range(3)], http('good.example.com')");
  await python("http('one.example.com'), http('one.example.com'), https('one.example.com')");
  const wanted = { "by curl": 0, "by python": 3, "in plain": 1, "on 80": 2, "on 443": 1 };
  await counts(wanted);

  writeFileSync(policyFile, `# Every rule moves down a line.\n${policyText()}`);
  await shows(rows.filter({ hasText: "by curl" }), "main.yaml:7");
  await counts(wanted);

  killGateway();
  await eventually(async () => assert.equal(await python("http('good.example.com')"), "200"));
  await counts({ ...wanted, "in plain": 2 });

  const blocks =
    '{host: 203.0.113.0/24, comment: by address}, {host: "2001:db8:2::/48", comment: by address}';
  writeFileSync(policyFile, policyText().replace("deny: [", `deny: [${blocks}, `));
  await shows(page.locator("#rules-rows"), "by address");
  assert.equal(await python("http('good.example.com')"), "403");
  await shows(rows.filter({ hasText: "by address" }).first().locator(".tally"), "1");
});
