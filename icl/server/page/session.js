// What all views share: the bank, who is labelling it, and what the browser keeps over a reload.

import { bindTo, get } from "./api.js";

export const session = { bank: null, annotator: setting("annotator"), wantsSuggestions: setting("wantsSuggestions") === "true" };

/** A new tab starts with the browser's latest, and then keeps its own. */
function setting(name) {
  const value = sessionStorage.getItem(name) ?? localStorage.getItem(name) ?? "";
  sessionStorage.setItem(name, value);
  return value;
}

export function remember(name, value) {
  session[name] = value;
  for (const storage of [sessionStorage, localStorage]) storage.setItem(name, value);
}

export async function loadBank() {
  const bank = await get("bank");
  // The server has only now seen that its folder has another bank, and will say so the next time.
  if (session.bank && bank.identity !== session.bank.identity) return loadBank();
  session.bank = bank;
  bindTo(bank.identity);
}

const keyOf = (parts) => [session.bank.identity, ...parts].join("\n");

/** A JSON value that is kept for this bank alone. In `sessionStorage` it is also for this tab alone. */
export function stored(parts, storage = localStorage) {
  const key = keyOf(parts);
  function set(value) {
    try {
      storage.setItem(key, JSON.stringify(value));
    } catch (error) {
      // A full storage must not keep an answer from being sent.
      console.warn(error);
    }
  }
  return { get: () => JSON.parse(storage.getItem(key)), set, remove: () => storage.removeItem(key) };
}

export function storedUnder(part) {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(keyOf([part, ""])));
  return keys.sort().map((key) => JSON.parse(localStorage.getItem(key)));
}

export const hasClasses = () => ["class", "tags"].includes(session.bank.task.kind);

/** Whatever is kept or sent has the ids of classes, since a name may be another class's by the time it is read. */
export const withIds = (label, task) => mapClasses(label, (name) => task.classes.find((one) => one.name === name)?.id ?? name);
export const withNames = (label) => mapClasses(label, (id) => session.bank.task.class_names[id] ?? id);

function mapClasses(label, change) {
  if (label == null || !hasClasses()) return label;
  return Array.isArray(label) ? [...new Set(label.map(change))] : change(label);
}
