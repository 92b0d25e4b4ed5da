// The rules of a run's project can be listed and checked, and each names its layer.

import { scene, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  await agent();
  const page = await open();
  await page.getByRole("link", { name: "Rules" }).click();
  await shows(page.locator("#rules-sandbox"), "lab in /");
  await page.locator("#rules-sandbox").selectOption({ index: 1 });
  for (const text of ["preset layer", "user layer", "project layer", ".openshell.yaml:"]) {
    await shows(page.locator("#rules-rows"), text);
  }
  await page.locator("#check [name=target]").fill("ours.example.com");
  await page.locator("#check [name=target]").press("Enter");
  await shows(page.locator("#verdict"), "Would be allowed");
  await shows(page.locator("#verdict"), "project");
});
