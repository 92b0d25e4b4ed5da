// Where rules have paths, the button allows the one request that was denied.

import assert from "node:assert/strict";
import { button, row, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  const [details, change] = [page.locator("#details"), page.locator("#change")];
  /** @param {string} path */
  const get = (path) => python(`request(connect('api.example.com', 80), 'api.example.com', '${path}')`);
  await shows(page.locator("#link"), "Live");

  assert.equal(await get("/@scope%2fname"), "403");
  await row(page, "Denied", "api.example.com:80").click();
  await shows(details, "--method GET");
  await button(details, "Allow api.example.com:80").click();
  await shows(change, "GET /@scope%2fname");
  await button(change, "Allow").click();
  await shows(page.locator("#toast"), "is allowed");
  assert.equal(await get("/@scope%2fname"), "200");
  assert.equal(await get("/other"), "403");

  assert.equal(await get("/a%20--private%20--tcp%20b"), "403");
  await shows(page.locator("#blocked .tally").first(), "3");
  await button(page.locator("#blocked"), "Allow api.example.com:80").click();
  await shows(change, "/a --private --tcp b");
  assert.doesNotMatch(await change.innerText(), /private: true|protocol: tcp/);
});
