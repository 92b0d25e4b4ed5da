// The gateway is killed under an open page, and the log goes on while the page can't reach it.

import assert from "node:assert/strict";
import { eventually, killGateway, loggedIds, row, scene, shownIds, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  const deny = (name) =>
    eventually(async () => assert.equal(await python(`http('${name}.example.com', OTHER)`), "403"));
  await deny("before");
  await row(page, "before.example.com").waitFor();

  await page.route("**/api/**", (route) => route.abort());
  killGateway();
  await shows(page.locator("body"), "Reconnecting", "The gateway does not answer");
  for (const name of ["during1", "during2", "during3"]) await deny(name);
  await page.unroute("**/api/**");
  await deny("after");

  await shows(page.locator("#log-rows"), "before.", "during1.", "during2.", "during3.", "after.");
  await eventually(async () => assert.deepEqual(await shownIds(page), loggedIds(50)));
  await shows(page.locator("#link"), "Live");
  assert.ok(await page.locator("#offline").isHidden());
});
