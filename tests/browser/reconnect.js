// The gateway is killed under an open page, and the log goes on while the page can't reach it.
// Then it is killed again, and starts a new log.

import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { eventually, killGateway, logFile, loggedIds, row, scene, shownIds, shows } from "./scene.js";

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

  await python("(kept := tls(connect('good.example.com', 443), 'good.example.com'))");
  await row(page, "good.example.com").click();
  const details = page.locator("#details");
  await shows(details, "still open");
  await page.route("**/api/**", (route) => route.abort());
  rmSync(logFile);
  killGateway();
  await eventually(async () => assert.doesNotMatch(await details.innerText(), /still open/));

  // The new log's ids pass the last that the page saw.
  await deny("anew");
  await python("[http(f'n{number}.example.com', OTHER) for number in range(20)]");
  await page.unroute("**/api/**");
  await shows(page.locator("#log-rows"), "anew.", "n19.");
  assert.doesNotMatch(await page.locator("#log-rows").innerText(), /before\./);
});
