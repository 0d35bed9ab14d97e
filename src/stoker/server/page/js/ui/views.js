// Which view is shown. The address names it, so the Back button works.

import { hurry } from "../api/status.js";
import { byId, isTouchScreen } from "./dom.js";
import { closeMenu } from "./menu.js";

const named = () => ["models", "server"].find((name) => location.hash === `#${name}`) ?? "chat";

export function startViews() {
  addEventListener("hashchange", draw);
  draw();
}

export function showView(view) {
  if (view !== named()) history.pushState(null, "", `#${view}`);
  draw();
}

function draw() {
  const view = named();
  for (const node of document.querySelectorAll("[data-view]")) {
    node.hidden = node.dataset.view !== view;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  }
  closeMenu();
  hurry("view", view !== "chat");
  if (view === "chat" && !isTouchScreen()) byId("message").focus();
}
