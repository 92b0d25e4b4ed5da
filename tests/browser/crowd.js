// More connections are open than the gateway lists, and the page counts them all.

import assert from "node:assert/strict";
import { scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  await python("(limits := __import__('resource')).setrlimit(limits.RLIMIT_NOFILE, (2048, 2048))");
  await python("(kept := [])");
  await python("[kept.append(connect('good.example.com', 7)) or echo(kept[-1]) for _ in range(1001)]");
  assert.equal(await python("len(kept)"), "1001");
  const page = await open();
  await page.getByRole("link", { name: "Connections" }).click();
  await shows(page.locator("#connections-count"), "200 of 1,001");
});
