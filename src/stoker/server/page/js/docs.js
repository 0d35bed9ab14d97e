// Swagger UI, with the chat page's key and with addresses that work under a proxy's path.

import { load, save } from "./store/preferences.js";

const place = document.getElementById("swagger-ui");
let key = load("key", "sessionStorage") ?? load("key");

const credentials = () => (key ? { authorization: `Bearer ${key}` } : {});

async function fetchDescription() {
  for (;;) {
    const response = await fetch("openapi.json", { headers: credentials() });
    if (response.ok) return response.json();
    if (response.status !== 401) throw new Error(`The server answered ${response.status}.`);
    key = prompt(key ? "That key is not one of this server's. API key:" : "API key:")?.trim();
    if (!key) throw new Error("This server needs an API key. Reload the page to give one.");
    save("key", key, "sessionStorage");
  }
}

try {
  SwaggerUIBundle({
    domNode: place,
    spec: { ...(await fetchDescription()), servers: [{ url: new URL(".", location.href).href }] },
    requestInterceptor: (request) => ({
      ...request,
      headers: { ...request.headers, ...credentials() },
    }),
    validatorUrl: null, // Or it would send the description to swagger.io.
  });
} catch (error) {
  place.textContent = error.message;
}
