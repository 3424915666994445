// The view for labelling: one text at a time.

import { post } from "./api.js";
import { newClassDialog } from "./classes.js";
import { answerText, button, count, element, errorLine, exampleCard, hasKeyboard, labelled, labelText, percent, readingPause, show, whileLocked } from "./dom.js";
import { editorFor } from "./editors.js";
import { huntControl } from "./hunt.js";
import { delivered, send, whenSaved } from "./outbox.js";
import { hasClasses, loadBank, remember, session, stored, withNames } from "./session.js";

const POLL_MILLISECONDS = { picking: 300, finished: 5000 };
const UNDO_STEPS = 200;

/** What is entered for a text and not yet saved, and the suggestion that was seen: {entered, suggestion}. */
const draftOf = (annotator, { check }) => stored(["draft", annotator, check]);
/** This tab's answers, the newest last, for undoing them. */
const historyOf = (annotator) => stored(["history", annotator], sessionStorage);
/** What became of the last write, until that has been shown. */
let outcome = null;

whenSaved("answer", ({ body, answer, draft }, { answered, version, overruled, is_void: isVoid }) => {
  draftOf(body.annotator, body).remove();
  if (isVoid) {
    outcome = { text: "Not skipped: you had answered that text meanwhile, and your answer stays." };
    return;
  }
  const history = historyOf(body.annotator);
  history.set([...(history.get() ?? []), { id: answered, check: body.check, version, answer, draft }].slice(-UNDO_STEPS));
  outcome = { text: overruled ? `Your answer ${answer} is stored, but does not count. ${overruled}` : `Saved: ${answer}`, overruled };
});

whenSaved("undo", ({ body, last }) => {
  dropFromHistory(body.annotator, last);
  draftOf(body.annotator, last).set(last.draft);
  outcome = { text: `Taken back: ${last.answer}` };
});

function dropFromHistory(annotator, { check }) {
  const history = historyOf(annotator);
  history.set((history.get() ?? []).filter((one) => one.check !== check));
}

export function labelView(root, signal) {
  const { annotator } = session;
  const card = element("section", { id: "current", "aria-label": "The text to label", "aria-live": "polite" });
  const suggestionLine = element("p", { id: "suggestion", role: "status" });
  const editorPlace = element("fieldset", { oninput: keepDraft });
  const progress = element("p", { id: "progress", class: "hint" });
  const lastAnswer = element("p", { id: "last-answer", class: "hint", role: "status" });
  const errors = errorLine();
  const suggest = element("input", { type: "checkbox", checked: session.wantsSuggestions, onchange: toggleSuggestions });
  const undoButton = button("Undo", undo, { key: "Alt+Z" });
  const typedAhead = typedAheadBox(stored(["typed ahead", annotator], sessionStorage));
  const hunt = huntControl(annotator, () => advance(nextText), focusEditor);
  // The card has the text's id for as long as that can be answered, or its answer waits.
  const pause = readingPause(card, () => example && (card.dataset.id = example.id));
  let example = null;
  let editor = null;
  let suggestion = null;
  let isBusy = false;

  /** Locks the editor until the request is answered, and shows the text in its reply. A refusal leaves all as it was. */
  async function advance(request, onrefused) {
    if (isBusy || signal.aborted) return;
    isBusy = true;
    const isTyping = hasKeyboard || document.activeElement.matches("input:not([type=checkbox]), textarea");
    let refusal = null;
    await errors.guard(() => whileLocked(editorPlace, async () => {
      if (isTyping && example) typedAhead.focus();
      const reply = await request().catch((error) => {
        throw (refusal = error);
      });
      // An answer can be saved though the next text cannot be had.
      if (!("example" in reply)) clear();
      const next = "example" in reply ? reply : await nextText();
      if (next.task_version !== session.bank.task.version) await loadBank();
      present(next);
    }));
    isBusy = false;
    if (signal.aborted) return;
    showOutcome();
    if (editor) {
      focusEditor();
      const keys = !refusal && typedAhead.take();
      if (keys) editor.typeAhead(keys);
      keepDraft();
    } else if (errors.node.textContent) askAgainIn(POLL_MILLISECONDS.finished);
    if (refusal) onrefused?.(refusal);
  }

  async function nextText() {
    await delivered();
    return post("next", { annotator, find: hunt.classId() }, signal);
  }

  function askAgainIn(milliseconds) {
    setTimeout(() => example || advance(nextText), milliseconds);
  }

  function write(request, saving, onrefused) {
    lastAnswer.textContent = saving;
    lastAnswer.classList.remove("error");
    advance(() => send(request, { left: signal }), (refusal) => {
      lastAnswer.textContent = "";
      onrefused(refusal);
    });
  }

  function showOutcome() {
    undoButton.disabled = !historyOf(annotator).get()?.length;
    if (!outcome) return;
    lastAnswer.textContent = outcome.text;
    lastAnswer.classList.toggle("error", Boolean(outcome.overruled));
    outcome = null;
  }

  function clear() {
    example = editor = suggestion = null;
    delete card.dataset.id;
    show(suggestionLine);
    show(editorPlace);
    card.querySelector(".example")?.remove();
  }

  function present(reply) {
    if (signal.aborted) return;
    clear();
    const { labelled: texts, yours } = reply.progress;
    progress.textContent = `${count(texts, "text")} labelled (${yours} by you)`;
    hunt.present(reply.hunt);
    if (!reply.example) return presentNothing(reply);
    example = reply.example;
    show(card, exampleCard(example, "large"));
    pause.start();
    const draft = draftOf(annotator, example).get();
    // One that was seen stays on the screen, as it does on the record.
    suggestion = draft?.suggestion ?? reply.suggestion;
    showEditor(draft?.entered);
    scrollTo(0, 0);
    showSuggestion();
  }

  function presentNothing({ is_picking: isPicking, problem, reserved }) {
    const finished = reserved
      ? `Nothing is free for you now. Reserved for other people: ${count(reserved, "text")}. One that is left on a screen is free again after 30 minutes.`
      : "Nothing is left for you to label. To add texts, use icl extend.";
    const message = isPicking ? "Choosing texts…" : (problem ?? finished);
    if (card.textContent !== message) show(card, element("p", { class: "empty" }, message));
    askAgainIn(POLL_MILLISECONDS[isPicking ? "picking" : "finished"]);
  }

  function showEditor(entered) {
    editor = editorFor(example, save, useSuggestion);
    if (entered) editor.restore(entered);
    show(editorPlace, editor.node);
  }

  function focusEditor() {
    // On a phone the focus would bring up a keyboard that covers the classes.
    if (hasKeyboard || !editor?.isPicker) editor?.first.focus({ preventScroll: true });
  }

  function keepDraft() {
    if (editor && !isBusy) draftOf(annotator, example).set({ entered: editor.read(), suggestion });
  }

  function save(answer) {
    if (!example || isBusy || pause.holds()) return;
    const { id, check, version } = example;
    const body = { annotator, id, check, version, label: answer.labelInIds, form: answer.form, suggestion: suggestion?.output, find: hunt.classId() };
    // The letters that found a class would be in the way after an undo.
    const draft = { entered: (editor.fill || answer.label === null) && editor.read(), suggestion };
    const request = { path: "answer", body, summary: answerText(answer, example), answer: answerText(answer), draft };
    write(request, `Saving: ${request.answer}`, (refusal) => {
      editor.mark?.(refusal.fields ?? {});
      // They have been told what they would replace, so saving again may do that.
      if (refusal.version) {
        example.version = refusal.version;
        pause.start();
      }
    });
  }

  function skip() {
    save({ label: null });
  }

  function undo() {
    const last = historyOf(annotator).get()?.at(-1);
    if (!last || isBusy) return;
    const body = { annotator, id: last.id, check: last.check, version: last.version, find: hunt.classId() };
    write({ path: "undo", body, summary: `taking back ${last.answer}`, last }, `Taking back: ${last.answer}`, (refusal) => {
      if (refusal.version) dropFromHistory(annotator, last);
      showOutcome();
    });
  }

  function addClass() {
    if (!example || !hasClasses() || isBusy) return;
    const { typed, ids } = editor.read();
    const onadded = (id) => {
      showEditor(ids && { typed: "", ids: [...ids, id] });
      keepDraft();
      pause.end();
      if (ids) pause.start();
      else save({ label: withNames(id), labelInIds: id });
    };
    newClassDialog(typed, ids ? "Add and turn on" : "Add and label this text", onadded, focusEditor);
  }

  async function showSuggestion() {
    const asked = example;
    suggestionLine.hidden = !session.wantsSuggestions && !suggestion;
    if (!asked || suggestionLine.hidden) return;
    if (!suggestion) {
      const reply = await post("suggestion", { annotator, id: asked.id }, signal).catch((error) => ({ error }));
      if (example !== asked || isBusy || suggestion || !session.wantsSuggestions || signal.aborted) return;
      if (reply.error) return show(suggestionLine, `No suggestion. ${reply.error.message}`);
      // It may name a class that this page has not heard of.
      if (reply.output !== null && reply.task_version !== session.bank.task.version && !document.querySelector("dialog")) return advance(nextText);
      if (reply.output === null) return show(suggestionLine, "No suggestion for this text.");
      suggestion = { output: reply.output, probability: reply.probability };
      keepDraft();
    }
    const sureness = suggestion.probability == null ? "" : ` (${percent(suggestion.probability)})`;
    const use = button("Use it", useSuggestion, { key: editor.fill ? "Alt+U" : "Enter" });
    const suggested = element("strong", { dir: "auto" }, labelText(withNames(suggestion.output)));
    show(suggestionLine, element("span", {}, "Suggestion: ", suggested, sureness), use);
  }

  function useSuggestion() {
    if (!suggestion || isBusy) return;
    const label = withNames(suggestion.output);
    if (!editor.fill) return save({ label, labelInIds: suggestion.output });
    editor.fill(label);
    keepDraft();
    focusEditor();
  }

  function toggleSuggestions() {
    remember("wantsSuggestions", suggest.checked);
    showSuggestion();
    focusEditor();
  }

  function onkeydown(event) {
    const shortcuts = { s: skip, z: undo, n: addClass, h: hunt.toggle, u: useSuggestion, g: () => suggest.click() };
    // On a Mac, Alt turns the letter into a symbol.
    const letter = /^[a-z]$/i.test(event.key) ? event.key : event.code.replace("Key", "");
    if (document.querySelector("dialog") || event.ctrlKey || event.metaKey) return;
    const action = event.altKey && shortcuts[letter.toLowerCase()];
    if (action) {
      event.preventDefault();
      if (!event.repeat) action();
    } else if (event.target === document.body && event.key.length === 1 && event.key !== " " && editor) {
      if (isBusy) return typedAhead.focus();
      editor.first.focus();
      if (!editor.first.dispatchEvent(new KeyboardEvent("keydown", { key: event.key, repeat: event.repeat, cancelable: true }))) event.preventDefault();
    }
  }

  document.addEventListener("keydown", onkeydown, { signal });
  suggestionLine.hidden = !session.wantsSuggestions;
  const actions = element(
    "div",
    { class: "row actions" },
    button("Skip", skip, { key: "Alt+S" }),
    undoButton,
    hasClasses() && button(session.bank.task.kind === "tags" ? "New tag" : "New class", addClass, { key: "Alt+N" }),
    hasClasses() && hunt.button,
    element("label", { class: "toggle" }, suggest, "Suggest", element("kbd", { "aria-hidden": "true" }, "Alt+G")),
  );
  const topLine = element("div", { class: "row spread top-line" }, progress, lastAnswer);
  show(root, topLine, card, actions, hunt.line, suggestionLine, errors.node, typedAhead.node, editorPlace);
  advance(nextText);
}

/** Takes the keys while the editor is locked. It shows once it has any. */
function typedAheadBox(copy) {
  const box = element("textarea", { rows: 1, dir: "auto", tabindex: -1, oninput: changed, onkeydown });
  const node = element("div", { id: "typed-ahead" }, labelled("Typed meanwhile, and kept for the next text", box));

  function changed() {
    copy.set(box.value);
    node.classList.toggle("unused", !box.value.trim());
  }

  function onkeydown(event) {
    // The key that answered may still be held down.
    if (event.repeat && event.key !== "Backspace") event.preventDefault();
    // In a form, Tab goes on to the next field.
    if (event.key === "Tab" && !event.shiftKey && session.bank.task.kind === "fields") {
      event.preventDefault();
      box.value += "\t";
    }
  }

  function take() {
    const keys = box.value;
    box.value = "";
    box.blur();
    changed();
    return keys;
  }

  box.value = copy.get() ?? "";
  changed();
  return { node, take, focus: () => box.focus({ preventScroll: true }) };
}
