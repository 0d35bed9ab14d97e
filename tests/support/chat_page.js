// Runs before the page. It notes the page's faults and chat requests, can pace a real reply, and does
// for a test what a driver cannot.

window.rig = { problems: [], sent: [], added: {}, holdAfter: null, held: [] };

/** The page's own instance of it. */
rig.module = (path) => import(new URL(`../${path}`, document.querySelector("script").src));

addEventListener("securitypolicyviolation", (event) =>
  rig.problems.push(`${event.violatedDirective} blocked ${event.blockedURI}`),
);

{
  const realFetch = fetch;

  window.fetch = async (address, options) => {
    if (!String(address).endsWith("chat/completions")) return realFetch(address, options);
    if (rig.isServerDown) throw new TypeError("Failed to fetch");
    const body = JSON.parse(options.body);
    const { holdAfter } = rig;
    rig.sent.push(body);
    rig.holdAfter = null;
    const changed = JSON.stringify({ ...body, ...rig.added });
    const response = await realFetch(address, { ...options, body: changed });
    return holdAfter && response.ok ? held(response, holdAfter, options.signal) : response;
  };

  /** Passes events on until the reply holds `text`, and the rest once it is released. */
  async function held(response, text, signal) {
    const events = (await response.text()).split(/(?<=\n\n)/);
    const encoder = new TextEncoder();
    async function start(stream) {
      signal.addEventListener("abort", () => stream.error(signal.reason));
      let reply = "";
      for (const event of events) {
        stream.enqueue(encoder.encode(event));
        if (!text || !event.startsWith("data: {")) continue;
        reply += JSON.parse(event.slice("data: ".length)).choices[0]?.delta.content ?? "";
        if (reply.includes(text)) text = await new Promise((release) => rig.held.push(release));
      }
      stream.close();
    }
    return new Response(new ReadableStream({ start: (stream) => void start(stream) }), response);
  }
}

{
  const done = (request) =>
    new Promise((resolve, reject) => {
      if (request instanceof IDBRequest) request.onerror = () => reject(request.error);
      request.onsuccess = request.oncomplete = () => resolve(request.result);
      request.onabort = () => reject(request.error);
    });

  rig.storedText = async () => {
    await (await rig.module("js/store/saving.js")).saved();
    const database = await done(indexedDB.open("stoker"));
    const read = (name) => done(database.transaction(name).objectStore(name).getAll());
    const all = await Promise.all([...database.objectStoreNames].map(read));
    database.close();
    return JSON.stringify(all);
  };

  rig.fillStorage = async () => {
    const opening = indexedDB.open("filler");
    opening.onupgradeneeded = () =>
      opening.result.createObjectStore("noise", { autoIncrement: true });
    const database = await done(opening);
    const noise = () => crypto.getRandomValues(new Uint8Array(2 ** 16));
    for (let pieces = 32; pieces >= 1;) {
      const transaction = database.transaction("noise", "readwrite");
      transaction.objectStore("noise").add(Array.from({ length: pieces }, noise));
      await done(transaction).catch(() => {
        pieces /= 2;
        return done(database.transaction("noise", "readwrite")); // Firefox would only delete in it.
      });
    }
    database.close();
  };

  /** Hands over files, given as texts by name, in an event. */
  const handOver = (type, property) => (texts) => {
    const transfer = new DataTransfer();
    for (const [name, text] of Object.entries(texts)) transfer.items.add(new File([text], name));
    const event = new Event(type, { bubbles: true, cancelable: true });
    const target = document.getElementById(type === "paste" ? "message" : "scroller");
    return target.dispatchEvent(Object.assign(event, { [property]: transfer })) ? "left" : "taken";
  };
  rig.paste = handOver("paste", "clipboardData");
  rig.drop = handOver("drop", "dataTransfer");
}

rig.clickAgain = ({ x, y, width, height }) =>
  document
    .elementFromPoint(x + width / 2, y + height / 2)
    .dispatchEvent(new MouseEvent("click", { bubbles: true, detail: 2 }));

{
  const { createObjectURL } = URL;
  let lastBlob;
  rig.downloads = [];
  URL.createObjectURL = (blob) => createObjectURL((lastBlob = blob));
  HTMLAnchorElement.prototype.click = function () {
    if (this.download) lastBlob.text().then((text) => rig.downloads.push([this.download, text]));
    HTMLElement.prototype.click.call(this);
  };
}

// Firefox's driver sometimes misses a file dialog, so none opens.
rig.choosers = [];
HTMLInputElement.prototype.click = function () {
  rig.choosers.push(this.id);
};
