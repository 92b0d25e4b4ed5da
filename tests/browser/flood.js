// 5,000 events a second for ten seconds: the page ends on the newest, and stays small.
// It prints how smooth it was, and asserts nothing about that.

import assert from "node:assert/strict";
import { eventually, loggedIds, scene, shownIds, shows } from "./scene.js";

const [RATE, SECONDS] = [5000, 10];

// Each datagram has a port of its own, so each is dropped as an event of its own.
const FLOOD = `
out, start = udp(), time.monotonic()
for number in range(${RATE * SECONDS}):
    attempt(lambda: out.sendto(b'', (OTHER, 1024 + number)))
    if number % 50 == 0: time.sleep(max(0, start + number / ${RATE} - time.monotonic()))
`;

await scene(async ({ agent, open }) => {
  const python = await agent();
  const page = await open();
  await shows(page.locator("#link"), "Live");
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable");
  const metrics = async () =>
    Object.fromEntries(
      (await devtools.send("Performance.getMetrics")).metrics.map(({ name, value }) => [name, value]),
    );
  await page.evaluate(() => {
    window.frameTimes = [];
    const tick = (time) => window.frameTimes.push(time) && requestAnimationFrame(tick);
    requestAnimationFrame(tick);
  });

  const [[first], before] = [loggedIds(1), await metrics()];
  await python(`exec(${JSON.stringify(FLOOD)}, dict(globals()))`);
  const [after, frames, [reached]] = [
    await metrics(),
    await page.evaluate(() => window.frameTimes),
    await shownIds(page),
  ];

  await python("http('last.example.com', OTHER)");
  await shows(page.locator("#log-rows"), "last.example.com");
  await eventually(async () => assert.deepEqual(await shownIds(page), loggedIds(50)));
  const events = loggedIds(1)[0] - first;
  assert.ok(events > RATE, `only ${events} events were logged`);
  assert.ok((await page.locator("*").count()) < 3000);

  const seconds = after.Timestamp - before.Timestamp;
  const gaps = frames
    .slice(1)
    .map((time, index) => time - frames[index])
    .sort((a, b) => a - b);
  console.log({
    eventsPerSecond: Math.round(events / seconds),
    eventsBehindAtTheEnd: first + events - reached,
    framesPerSecond: Math.round((1000 * gaps.length) / (frames.at(-1) - frames[0])),
    frameMsAt99Percent: Math.round(gaps[Math.floor(gaps.length * 0.99)]),
    longestFrameMs: Math.round(gaps.at(-1)),
    mainThreadBusyPercent: Math.round((100 * (after.TaskDuration - before.TaskDuration)) / seconds),
    heapMB: Math.round(after.JSHeapUsedSize / 1e6),
  });
});
