// What surrounds the panels: the tabs, the theme, the dialogs' ways out and the keyboard shortcuts.

import { byId } from "./dom.js";
import { icon } from "./parts.js";
import { stored } from "./storage.js";

const VIEWS = ["activity", "connections", "rules"];
const theme = stored("localStorage", "theme");
const root = document.documentElement;

export function currentView() {
  const view = new URLSearchParams(location.search).get("tab") ?? "";
  return VIEWS.includes(view) ? view : VIEWS[0];
}

export function decorate() {
  for (const element of document.querySelectorAll("[data-icon]")) {
    element.prepend(icon(element.getAttribute("data-icon") ?? ""));
  }
  root.dataset.theme = theme.get();
  byId("theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    // Choosing the system's own theme goes back to following it.
    theme.set((root.dataset.theme = other === system ? "" : other));
  };
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.onpointerdown = ({ target }) => target === dialog && dialog.close();
    for (const button of dialog.querySelectorAll("[data-close]")) {
      button.addEventListener("click", () => dialog.close());
    }
  }
}

/**
 * @param {() => void} onView
 * @param {() => void} togglePause
 */
export function startNavigation(onView, togglePause) {
  const show = () => {
    for (const view of VIEWS) {
      byId(`view-${view}`).hidden = view !== currentView();
      byId(`tab-${view}`).ariaCurrent = view === currentView() ? "page" : null;
    }
    onView();
  };
  for (const view of VIEWS) {
    byId(`tab-${view}`).onclick = (click) => {
      if (click.ctrlKey || click.metaKey || click.shiftKey) return;
      click.preventDefault();
      const url = new URL(location.href);
      if (view === VIEWS[0]) url.searchParams.delete("tab");
      else url.searchParams.set("tab", view);
      if (view !== currentView()) history.pushState(null, "", url);
      show();
    };
  }
  addEventListener("popstate", show);
  addEventListener("keydown", (event) => {
    const typing =
      event.target instanceof Element && event.target.closest("input:not([type=radio]), select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") byId(`${currentView()}-search`).focus();
    else if (event.key === "p" && currentView() === "activity") togglePause();
    else return;
    event.preventDefault();
  });
  show();
}
