import { BASE_URL } from "./api/request.js";
import { startChat } from "./chat/chat.js";
import { byId, showText } from "./ui/dom.js";
import { startLiveView } from "./server/live.js";
import { startModelsView } from "./server/models.js";
import { startSettings } from "./settings/settings.js";
import { followStatus, hurry, onStatus } from "./api/status.js";

function showView() {
  const view = ["models", "server"].find((name) => location.hash === `#${name}`) ?? "chat";
  for (const node of document.querySelectorAll("[data-view]")) {
    node.hidden = node.dataset.view !== view;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  }
  byId("sidebar").togglePopover(false);
  hurry("live view", view !== "chat");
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
startModelsView();
startLiveView();
showView();
followStatus();
