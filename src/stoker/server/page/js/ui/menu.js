// The sidebar as a drawer, on a narrow screen. A popover would pass a tap outside it to the page.

import { byId } from "./dom.js";

const main = document.querySelector("main");

const isMenuOpen = () => main.inert;

export function startMenu() {
  byId("menu").onclick = () => {
    setOpen(true);
    document.querySelector("nav [aria-current]").focus();
  };
  byId("scrim").onclick = closeMenu;
  byId("sidebar").onkeydown = (event) => {
    if (event.key !== "Escape" || !isMenuOpen()) return;
    event.stopPropagation();
    closeMenu();
  };
  // The link of the view that is already shown changes no address.
  document.querySelector("nav").onclick = closeMenu;
  matchMedia("(width < 48rem)").onchange = closeMenu;
}

export function closeMenu() {
  if (!isMenuOpen()) return;
  setOpen(false);
  byId("menu").focus();
}

function setOpen(open) {
  main.inert = open;
  byId("menu").ariaExpanded = open;
  byId("scrim").hidden = !open;
  byId("sidebar").classList.toggle("open", open);
}
