// A modal dialog that ends in a write. It is locked while that waits, and Cancel calls the write off.

import { button, element, errorLine, form, readingPause, whileLocked } from "./dom.js";
import { send } from "./outbox.js";

/**
 * `action` names the button that calls `onsubmit`, unless the content has its own. `onclose` is called however it closes.
 * `remedy` stands below the error.
 * Gives `write`, which is the outbox's `send`; `guard`, which shows why an action failed; and `close`.
 */
export function writingDialog(title, content, { action, remedy, onsubmit = () => {}, onclose = () => {} }) {
  const closed = new AbortController();
  const controls = element("fieldset", {}, content);
  const waiting = element("p", { class: "hint", role: "status", dir: "auto" });
  const errors = errorLine();
  const buttons = element("div", { class: "row" }, action && element("button", { class: "primary" }, action), button("Cancel", close));
  const body = form(() => guard(onsubmit), controls, errors.node, remedy, waiting, buttons);
  const node = element("dialog", { "aria-label": title, class: action && "narrow", onclose: close }, element("h2", {}, title), body);
  // The Enter that opened it, or that was refused, may come twice. Anything else shows that they are looking.
  const pause = readingPause(node);
  for (const type of ["input", "pointerdown"]) node.addEventListener(type, pause.end, { capture: true });

  async function guard(act) {
    if (controls.disabled || pause.holds()) return;
    await errors.guard(act);
    pause.start();
  }

  function write(request) {
    waiting.textContent = `Saving: ${request.summary}`;
    return whileLocked(controls, () => send(request, { cancelled: closed.signal })).finally(() => (waiting.textContent = ""));
  }

  function close() {
    if (closed.signal.aborted) return;
    closed.abort();
    node.close();
    node.remove();
    onclose();
  }

  document.body.append(node);
  node.showModal();
  if (!action) pause.start();
  return { write, guard, close };
}
