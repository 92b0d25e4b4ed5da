// Web storage, which a browser may refuse. The page then works, and forgets.

/**
 * @param {"sessionStorage" | "localStorage"} area
 * @param {string} name
 */
export function stored(area, name) {
  const key = `openshell.${name}`;
  return {
    get() {
      try {
        return window[area].getItem(key) ?? "";
      } catch {
        return "";
      }
    },
    /** @param {string} value Nothing removes it. */
    set(value) {
      try {
        if (value) window[area].setItem(key, value);
        else window[area].removeItem(key);
      } catch {
        // It lasts until the page is reloaded.
      }
    },
  };
}
