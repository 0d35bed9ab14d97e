import { BASE_URL } from "./api.js";
import { startChat } from "./chat.js";
import { byId, showText } from "./dom.js";
import { startLiveView } from "./live.js";
import { startSettings } from "./settings.js";
import { followStatus, hurry, onStatus } from "./status.js";

function showView() {
  const view = location.hash === "#server" ? "server" : "chat";
  for (const node of document.querySelectorAll("[data-view]")) {
    node.hidden = node.dataset.view !== view;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  }
  byId("sidebar").togglePopover(false);
  hurry("live view", view === "server");
  if (view === "chat") {
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
    byId("message").focus();
  }
}

byId("base-url").textContent = BASE_URL;
onStatus((status) => showText(byId("version"), status.version));
addEventListener("hashchange", showView);
startSettings();
startChat();
startLiveView();
showView();
followStatus();
