// What an agent asks for by itself shows with its reason as text, and is granted for the run.

import assert from "node:assert/strict";
import { button, scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  const card = page.locator(".question");
  const request = (words) =>
    python(`__import__('os').system("openshell request ${words} >/dev/null 2>&1") >> 8`);

  const host = request("docs.example.com '<b>to read'");
  await shows(card, "wants to reach docs.example.com", "own words: <b>to read");
  await button(card, "Allow").click();
  assert.equal(await host, "0");

  const file = request("--path /mnt --mode rw to write there");
  await shows(card, "wants to use /mnt (rw)");
  await button(card, "Deny").click();
  assert.equal(await file, "1");
});
