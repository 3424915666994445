// Every change to the bank leaves through here: one at a time, in order, and kept in the browser until it is answered.
// Each has an id, by which the server knows one that it has had before. So sending it again does no harm, even from another tab.

import { get, isInTrouble, post } from "./api.js";
import { button, element, show } from "./dom.js";
import { stored, storedUnder } from "./session.js";

const waiting = new Set();
const onsaved = {};
let queue = Promise.resolve();

addEventListener("beforeunload", (event) => {
  if (waiting.size > 0 && isInTrouble()) event.preventDefault();
});

/** Resolves once nothing that has been sent so far is waiting. */
export const delivered = () => queue;

/** `handle(write, reply)` is called for each saved write to that path, also for one from before a reload. */
export function whenSaved(path, handle) {
  onsaved[path] = handle;
}

/** Sends what a closed or reloaded page has left for this bank. */
export function resume() {
  for (const write of storedUnder("outbox")) enqueue(write, { left: AbortSignal.abort() });
}

/**
 * Sends a write, which is {path, body, summary} and whatever its `whenSaved` needs. Gives the reply, or throws the refusal.
 * The signal `left` says that the sender can no longer show a refusal, and `cancelled` that the write is not wanted.
 */
export function send(write, signals = {}) {
  // crypto.randomUUID is missing over plain HTTP. The time keeps the stored writes in order.
  const id = [Date.now(), ...crypto.getRandomValues(new Uint32Array(3))].join("-");
  return enqueue({ ...write, body: { ...write.body, write: id } }, signals);
}

function enqueue(write, { left, cancelled }) {
  const copy = stored(["outbox", write.body.write]);
  let hasLeftThePage = false;

  async function deliver() {
    // A server that hangs would still act on it later, when it may have been cancelled.
    if (cancelled) await get("bank", {}, cancelled);
    hasLeftThePage = true;
    const reply = await post(write.path, write.body, cancelled);
    onsaved[write.path]?.(write, reply);
    return reply;
  }

  function forget() {
    waiting.delete(write);
    copy.remove();
    showWaiting();
  }

  cancelled?.addEventListener("abort", () => {
    if (!waiting.has(write)) return;
    forget();
    if (hasLeftThePage) send({ path: "cancel", body: { cancelled: write.body.write }, summary: `cancelling ${write.summary}`, of: write.summary });
  });
  waiting.add(write);
  copy.set(write);
  showWaiting();
  const result = queue.then(deliver).finally(forget);
  queue = result.catch((error) => left?.aborted && notice(`Not saved: ${write.summary}. ${error.message}`));
  return result;
}

whenSaved("cancel", (write, reply) => reply.was_saved && notice(`Saved before you cancelled it: ${write.of}.`));

function showWaiting() {
  const lines = [...waiting].map((write) => element("li", { dir: "auto" }, `Waiting to be saved: ${write.summary}`));
  show(document.getElementById("waiting"), lines);
}

function notice(message) {
  const line = element("p", { class: "row spread" }, element("span", { dir: "auto" }, message), button("Dismiss", () => line.remove()));
  document.getElementById("notices").append(line);
}
