// Markup and direction marks in a host's or a program's name are shown, and do nothing.

import assert from "node:assert/strict";
import { row, scene, shows } from "./scene.js";

const PROGRAM = "<img><script>alert(1)";
const HOST = "<img>bold";

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  const code = [
    "from probe import *",
    "http('plain.example.com', OTHER)",
    `attempt(lambda: http('${HOST}.example.com', OTHER))`,
    `udp().sendto(dns_query('${HOST}.example.com'), (DNS, 53))`,
    "http(('x' * 60 + '.') * 3 + 'long.example.com', OTHER)",
    "time.sleep(120)",
  ].join("; ");
  const script = `${PROGRAM}\u202e.py`;
  await python(`open(${JSON.stringify(script)}, 'w').write(${JSON.stringify(code)})`);
  await python(`(child := __import__('subprocess').Popen(['python3', '-B', ${JSON.stringify(script)}]))`);

  await row(page, "long.example.com").waitFor();
  await shows(page.locator("#log-rows"), PROGRAM, HOST);
  await shows(page.locator("#blocked"), PROGRAM, HOST);
  await shows(page.locator("#processes"), PROGRAM);
  await row(page, "plain.example.com").click();
  await shows(page.locator("#details"), `python3 -B`, PROGRAM);
  assert.equal(await page.locator("#app img, dialog img").count(), 0);
  assert.doesNotMatch(await page.locator("body").textContent(), /\u202e/);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await python("child.kill()");
});
