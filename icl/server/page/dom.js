// Builds elements. A string is always a text node, so nothing that a user wrote can become markup.

const READING_MILLISECONDS = 300;
export const hasKeyboard = matchMedia("(pointer: fine)").matches;

export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  show(node, children);
  return node;
}

/** Replaces a node's children. Those that are false or null are left out. */
export function show(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
}

/** Lets a long name such as card_payment_fee_charged break after an underscore. */
export function wrappable(text) {
  return text.split(/(?<=_)/).map((part, at) => [at > 0 && element("wbr"), part]);
}

export function chip(label) {
  return element("span", { class: "chip", dir: "auto" }, wrappable(labelText(label)));
}

export function button(text, onclick, { key, style, label } = {}) {
  const attributes = { type: "button", class: style, onclick, "aria-keyshortcuts": key, "aria-label": label };
  return element("button", attributes, text, key && element("kbd", { "aria-hidden": "true" }, key));
}

export function labelled(text, control) {
  return element("label", { class: "field" }, element("span", {}, text), control);
}

export function table(caption, headings, rows) {
  const head = element("tr", {}, headings.map((text) => element("th", { scope: "col" }, text)));
  const cell = (content) => element("td", { dir: "auto" }, typeof content === "string" ? wrappable(content) : content);
  const body = rows.map((cells) => element("tr", {}, cells.map(cell)));
  const content = element("table", { "aria-label": caption }, element("thead", {}, head), element("tbody", {}, body));
  return element("div", { class: "table" }, content);
}

/** A place for error messages. `guard` runs an action, and shows there why it failed. */
export function errorLine() {
  const node = element("p", { class: "error", role: "alert" });
  async function guard(action) {
    node.textContent = "";
    try {
      return await action();
    } catch (error) {
      if (error.name === "AbortError") return;
      node.textContent = error.message;
      // A form shows its first wrong field instead.
      if (!error.fields) node.scrollIntoView({ block: "nearest" });
    }
  }
  return { node, guard };
}

/** Nothing in the fieldset can be changed until the action has ended. */
export async function whileLocked(fieldset, action) {
  const focused = fieldset.contains(document.activeElement) && document.activeElement;
  // A disabled control that has the focus would swallow every key.
  if (focused) focused.blur();
  fieldset.disabled = true;
  try {
    return await action();
  } finally {
    fieldset.disabled = false;
    if (focused) focused.focus({ preventScroll: true });
  }
}

/**
 * The moment after something has appeared, in which no one can have read it. A key or click that comes then was meant
 * for what was there before. `holds` says so, and starts the pause anew, so that a run of presses counts once.
 */
export function readingPause(node, onend = () => {}) {
  let timer = null;
  function start() {
    clearTimeout(timer);
    timer = setTimeout(end, READING_MILLISECONDS);
    node.setAttribute("aria-busy", "true");
  }
  function end() {
    clearTimeout(timer);
    timer = null;
    node.removeAttribute("aria-busy");
    onend();
  }
  function holds() {
    if (timer !== null) start();
    return timer !== null;
  }
  return { start, end, holds };
}

export function form(onsubmit, ...children) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return element("form", { onsubmit: submit }, children);
}

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function labelText(label) {
  if (label === null) return "skipped";
  if (Array.isArray(label)) return label.join(", ") || "no tags";
  return typeof label === "string" ? label : JSON.stringify(label);
}

/** For a message about an answer to that text. */
export function answerText({ label, form: cells }, example) {
  const answer = cells ? Object.values(cells).filter(Boolean).join(", ") || "no fields" : labelText(label);
  if (!example) return answer;
  const characters = [...example.fields.map(([, text]) => text).join(" ")];
  return `${answer}, for “${characters.slice(0, 60).join("")}${characters.length > 60 ? "…" : ""}”`;
}

export function exampleCard(example, style = "") {
  const named = example.fields.length > 1;
  const inputs = example.fields.map(([name, text]) => [
    named && element("p", { class: "input-name" }, name),
    element("p", { class: "text", dir: "auto" }, text),
  ]);
  const kept = example.kept.map(([name, text]) =>
    element("div", {}, element("dt", {}, name), element("dd", { dir: "auto" }, text)),
  );
  return element("div", { class: `example ${style}` }, inputs, kept.length > 0 && element("dl", {}, kept));
}
