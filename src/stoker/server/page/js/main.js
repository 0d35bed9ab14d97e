import { BASE_URL } from "./api/request.js";
import { followStatus, onStatus } from "./api/status.js";
import { startChat } from "./chat/chat.js";
import { startLiveView } from "./server/live.js";
import { startModelsView } from "./server/models.js";
import { byId, showText } from "./ui/dom.js";
import { startMenu } from "./ui/menu.js";
import { startViews } from "./ui/views.js";

byId("base-url").textContent = BASE_URL;
onStatus((status) => showText(byId("version"), status.version));
startMenu();
startModelsView();
startLiveView();
await startChat();
document.body.classList.remove("starting");
startViews();
followStatus();
