// Filters, which live in the URL; pausing; paging; the keyboard; and rows that grow old.

import assert from "node:assert/strict";
import { button, eventually, loggedIds, row, scene, shownIds, shows } from "./scene.js";

await scene(async ({ agent, open }) => {
  const python = await agent();
  await python("[http(f'n{number}.example.com', OTHER) for number in range(120)], https('good.example.com')");
  const page = await open();
  const rows = page.locator("#log-rows tr");
  const count = (wanted) => eventually(async () => assert.equal(await rows.count(), wanted));
  await row(page, "good.example.com").waitFor();

  const seen = await shownIds(page);
  for (const number of [2, 3]) {
    await button(page, "Older").click();
    await shows(page.locator("#log-place"), `page ${number}`);
    seen.push(...(await shownIds(page)));
  }
  assert.deepEqual(seen, loggedIds(1000));
  assert.ok(await button(page, "Older").isDisabled());
  await button(page, "Newer").click();
  assert.deepEqual(await shownIds(page), seen.slice(50, 100));
  await button(page, "Resume").click();

  await page.keyboard.press("p");
  await python("http('later.example.com', OTHER)");
  await shows(page.locator("#log-place"), "1 new event");
  assert.deepEqual(await shownIds(page), seen.slice(0, 50));
  await page.keyboard.press("p");
  await shows(rows.first(), "later.example.com");

  await page.locator("#log-scroller").focus();
  for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await shows(page.locator("#details"), "good.example.com:443");
  await page.keyboard.press("Escape");

  await page.keyboard.press("/");
  await page.keyboard.type("N11");
  await count(11);
  await python("http('other.example.com', OTHER), http('n11x.example.com', OTHER)");
  await shows(rows.first(), "n11x.example.com");
  await count(12);
  await page.reload();
  await count(12);
  assert.equal(await page.locator("[name=host]").inputValue(), "N11");

  await button(page, "Clear filter").click();
  await page.locator("[name=decision]").selectOption("allow");
  await page.locator("[name=sandbox]").selectOption("lab");
  await page.locator("[name=within]").selectOption("5m");
  await page.locator("[name=program]").fill("python");
  await count(1);
  const address = page.url();
  assert.deepEqual(Object.fromEntries(new URL(address).searchParams), {
    decision: "allow",
    sandbox: "lab",
    within: "5m",
    program: "python",
  });
  for (const query of ["program=curl", "sandbox=other", "until=2020-01-01T00:00:00Z"]) {
    await page.goto(new URL(`?${query}`, address).href);
    await shows(page.locator("#log"), "Nothing matches");
  }
  await page.locator("#chart g:has(.allow)").click();
  await row(page, "good.example.com").waitFor();
  assert.match(page.url(), /since=/);

  // A day passes, here and at the gateway, with no new event.
  const tomorrow = new Date(Date.now() + 25 * 3600_000);
  const recent = await open();
  await recent.locator("[name=within]").selectOption("1h");
  await row(recent, "n11x.example.com").waitFor();
  await recent.route(/api\/(?!stream)/, async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, headers: { ...response.headers(), date: tomorrow.toUTCString() } });
  });
  await shows(recent.locator("#log"), "Nothing matches");
  await recent.unrouteAll({ behavior: "ignoreErrors" });
  await page.clock.setFixedTime(tomorrow);
  await eventually(async () => assert.match(await rows.first().locator(".time").innerText(), /^[A-Z]\w+ \d/));
});
