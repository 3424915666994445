// Talks to the server. A request is sent again until it is answered, which every route allows.

const RETRY_MILLISECONDS = 700;
const LATE_MILLISECONDS = 2000;
/** It doubles with each attempt that runs out of it, so that a slow server gets through in the end. */
const FIRST_TIMEOUT_MILLISECONDS = 8000;
/** These wait for a model, and take as long as it does. */
const SLOW_PATHS = ["status", "shares", "trial", "suggestion"];
const AWAY = "The server is not answering. This page goes on by itself when it is back, and loses nothing.";
/** Refusals that say nothing against the request, and may pass. */
const OBSTACLES = {
  401: "The server wants its token. Open the address that it printed in another tab, and this page goes on.",
  404: "The server takes no labels now. This page goes on when it does.",
  412: "Another bank is served here now, and gets nothing from this page. Serve the first again, or reload for the new one.",
};
/** For each request that is held up, why. */
const troubles = new Map();
let bank = null;

/** From now on, a server of any other bank refuses this page. */
export function bindTo(identity) {
  bank = identity;
}

export const isInTrouble = () => troubles.size > 0;

export function get(path, parameters = {}, signal) {
  return send(path, parameters, {}, signal);
}

/** Whatever changes the bank goes through the outbox instead. */
export function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return send(path, {}, { method: "POST", headers, body: JSON.stringify(body) }, signal);
}

async function send(path, parameters, options, signal = new AbortController().signal) {
  const address = `api/${path}?${new URLSearchParams({ ...parameters, ...(bank && { bank }) })}`;
  const [request, isSlow] = [Symbol(path), SLOW_PATHS.includes(path)];
  // Only a quick request can tell a slow model from a server that hangs.
  const onlate = () => troubles.has(request) || (isSlow ? isInTrouble() || get("bank").catch(() => {}) : report(request, AWAY));
  const watch = setInterval(onlate, LATE_MILLISECONDS);
  let timeout = FIRST_TIMEOUT_MILLISECONDS;
  try {
    for (;;) {
      const limit = isSlow ? signal : AbortSignal.any([signal, AbortSignal.timeout(timeout)]);
      const reply = await attempt(address, { ...options, signal: limit });
      signal.throwIfAborted();
      if (reply?.ok) return reply.content;
      if (reply && !OBSTACLES[reply.status]) throw refusal(reply.content.detail);
      if (limit.aborted) timeout *= 2;
      report(request, OBSTACLES[reply?.status] ?? AWAY);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  } finally {
    clearInterval(watch);
    report(request, null);
  }
}

/** Null if the server is away. A proxy says so with a page that is not the server's JSON. */
async function attempt(address, options) {
  try {
    const response = await fetch(address, options);
    const content = response.status === 500 ? { detail: "The server failed. Its terminal says why." } : await response.json();
    return response.ok || content.detail ? { ok: response.ok, status: response.status, content } : null;
  } catch {
    return null;
  }
}

/** A refusal that the page can act on is an object, with more than its `message`. */
function refusal(detail) {
  return typeof detail === "string" ? new Error(detail) : Object.assign(new Error(), detail);
}

function report(request, trouble) {
  if (trouble) troubles.set(request, trouble);
  else troubles.delete(request);
  const [line, [oldest = ""]] = [document.getElementById("trouble"), troubles.values()];
  if (line.textContent !== oldest) line.textContent = oldest;
  document.getElementById("offline").hidden = !isInTrouble();
}
