// Runs before the page. It notes the page's faults and chat requests, and can pace a real reply.

window.rig = { problems: [], sent: [], added: {}, holdAfter: null, held: [] };

addEventListener("securitypolicyviolation", (event) =>
  rig.problems.push(`${event.violatedDirective} blocked ${event.blockedURI}`),
);

{
  const realFetch = fetch;

  window.fetch = async (address, options) => {
    if (!String(address).endsWith("chat/completions")) return realFetch(address, options);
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
