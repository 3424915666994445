// A box that finds one of many options from a few letters, by keyboard or by pointer.

import { element, hasKeyboard, show, wrappable } from "./dom.js";

const OPTIONS_SHOWN = 160;
let pickers = 0;

const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) => fold(text.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")).split(/[\s_\-/.]+/).filter(Boolean);

/** Lower is better, and null is no match. "ca" finds card_arrival by its start, and by its initials. */
function rank(option, typed) {
  const [name, query] = [fold(option.name), fold(typed)];
  const [words, parts] = [wordsOf(option.name), wordsOf(typed)];
  const tests = [
    option.name === typed,
    name === query || words.join(" ") === parts.join(" "),
    name.startsWith(query),
    parts.length > 0 && parts.every((part) => words.some((word) => word.startsWith(part))),
    words.map((word) => word[0]).join("").startsWith(query),
    name.includes(query),
    fold(option.description ?? "").includes(query),
  ];
  return tests.includes(true) ? tests.indexOf(true) : null;
}

/**
 * `onpick` gets a name. `onenter` is called for Enter with nothing typed or highlighted.
 * With `chosen`, a set, several options can be marked. Each change sends an `input` event.
 */
export function picker({ options, noun, onpick, onenter, chosen }) {
  const id = `picker-${(pickers += 1)}`;
  // Where a name starts with a digit, typing one must search.
  const hasShortcuts = !options.some((option) => /^\d/.test(option.name));
  const list = element("ul", { id, role: "listbox", "aria-label": noun, "aria-multiselectable": chosen && "true" });
  const note = element("p", { class: "hint note" });
  const input = element("input", {
    role: "combobox",
    "aria-label": `Find a ${noun}`,
    "aria-controls": id,
    "aria-expanded": "true",
    placeholder: `Type to find a ${noun}${hasShortcuts && hasKeyboard ? ", or press its number" : ""}`,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    oninput: search,
    onkeydown,
  });
  let matches = [];
  let active = -1;
  const isShortcut = (key) => hasShortcuts && !input.value && /^[1-9]$/.test(key);
  const optionFor = (key) => matches[isShortcut(key) ? key - 1 : active];

  function search() {
    const typed = input.value.trim();
    const ranked = options.map((option) => [typed ? rank(option, typed) : 0, option]);
    const found = ranked.filter(([order]) => order !== null).sort(([one], [other]) => one - other);
    matches = found.slice(0, OPTIONS_SHOWN).map(([, option]) => option);
    show(list, matches.map((option, position) => item(option, position, hasShortcuts && !typed)));
    highlight(typed && matches.length ? 0 : -1);
    if (found.length > matches.length) note.textContent = `Type to find the other ${found.length - matches.length}.`;
    if (!found.length) note.textContent = typed ? `No ${noun} matches.` : `There is no ${noun} yet. Add the first.`;
  }

  function item(option, position, numbered) {
    const attributes = {
      id: `${id}-${position}`,
      role: "option",
      title: option.description || null,
      "aria-selected": String(Boolean(chosen?.has(option.name))),
      // The box keeps the focus.
      onmousedown: (event) => event.preventDefault(),
      onclick: () => pick(option),
    };
    const number = numbered && position < 9 && element("kbd", { "aria-hidden": "true" }, String(position + 1));
    return element("li", attributes, number, element("span", { dir: "auto" }, wrappable(option.name)));
  }

  function highlight(position) {
    list.children[active]?.classList.remove("active");
    active = position;
    list.children[active]?.classList.add("active");
    input.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
    note.textContent = matches[active]?.description ?? "";
  }

  function pick(option) {
    if (input.matches(":disabled")) return;
    onpick(option.name);
    if (chosen) setTyped("");
  }

  function setTyped(text) {
    input.value = text;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  /** Takes keys that were pressed before it was there. With `chosen` they can mark options, but they never answer. */
  function typeAhead(keys) {
    for (const key of keys.replaceAll("\t", "")) {
      if (key !== "\n" && !isShortcut(key)) setTyped(input.value + key);
      else if (chosen && optionFor(key)) pick(optionFor(key));
    }
  }

  function onkeydown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      highlight(Math.max(0, Math.min(matches.length - 1, active + step)));
      list.children[active]?.scrollIntoView({ block: "nearest" });
    } else if (event.key === "Escape" && input.value) setTyped("");
    else if (event.key !== "Enter" && !isShortcut(event.key)) return;
    // A key that is held down must not label the texts that follow.
    else if (!event.repeat) {
      const option = optionFor(event.key);
      if (option) pick(option);
      else if (event.key === "Enter" && !input.value.trim()) onenter?.();
    }
    event.preventDefault();
  }

  search();
  return { node: element("div", { class: "picker" }, input, note, list), input, setTyped, typeAhead, highlighted: () => matches[active]?.name };
}
