// Keeps work at a pace that does not depend on how fast events come.

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * A function that runs `work` at once, or else once more after the run under way and a rest.
 * @param {number} rest
 * @param {() => unknown} work
 */
export function paced(rest, work) {
  let busy = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
        await pause(rest);
      }
    } finally {
      busy = false;
    }
  };
}
