// The views of earlier answers: searching and correcting them, and settling conflicts.

import { get } from "./api.js";
import { writingDialog } from "./dialogs.js";
import { answerText, button, chip, count, element, errorLine, exampleCard, labelled, labelText, readingPause, show, whileLocked } from "./dom.js";
import { editorFor } from "./editors.js";
import { delivered, send } from "./outbox.js";
import { loadBank, session, stored, withIds } from "./session.js";

const ROWS_PER_PAGE = 50;
const about = ({ id, check, version }) => ({ annotator: session.annotator, id, check, version });
const said = (answer) => `${answer.by}${answer.ruling ? " (ruling)" : ""}: ${labelText(answer.label)}`;

export async function earlierView(root, signal, parameters) {
  await loadBank();
  const { classes } = session.bank.task;
  const search = element("input", { type: "search", maxlength: 500 });
  // A link from Status names one text, until the filters are used.
  let linked = parameters.has("id") && { example_id: parameters.get("id") };
  const options = classes.map(({ id, name }) => element("option", { value: id }, name));
  const label = element("select", {}, element("option", { value: "" }, "Any"), options);
  const mine = element("input", { type: "checkbox" });
  const list = answerList(
    () => linked || ({ search: search.value, class_id: label.value, only_mine: mine.checked }),
    ({ labelled: texts, skipped }) => `${count(texts, "text")} labelled and ${skipped} skipped`,
    signal,
  );
  const filters = element(
    "div",
    { class: "row filters", oninput: () => { linked = null; list.load(); } },
    labelled("Search", search),
    classes.length > 0 && labelled("Class", label),
    element("label", { class: "toggle" }, mine, "Only mine"),
  );
  show(root, filters, list.node);
  search.focus();
  await list.load();
}

export async function conflictsView(root, signal) {
  const describe = ({ total }) =>
    total ? `${count(total, "conflict")}. Choose the right answer, and it stands as a ruling.` : "No annotators differ.";
  const list = answerList(() => ({ only_conflicts: true }), describe, signal);
  show(root, list.node);
  await list.load();
}

function answerList(filters, describe, signal) {
  const summary = element("p", { class: "hint", role: "status" });
  const lastChange = element("p", { id: "last-change", class: "row hint", role: "status" });
  const items = element("ul", { class: "answers" });
  const more = button("Show more", () => load(limit + ROWS_PER_PAGE));
  const errors = errorLine();
  const controls = element("fieldset", {}, lastChange, items, more);
  const pause = readingPause(items);
  let loading = new AbortController();
  let limit = ROWS_PER_PAGE;

  /** From the top, since the rows have moved if anyone has labelled meanwhile. */
  function load(rows = ROWS_PER_PAGE) {
    limit = rows;
    return errors.guard(fetchRows);
  }

  async function fetchRows() {
    loading.abort();
    loading = new AbortController();
    const wanted = AbortSignal.any([signal, loading.signal]);
    await delivered();
    const asked = get("answers", { ...filters(), annotator: session.annotator, limit }, wanted);
    const reply = await asked.catch((error) => wanted.aborted || Promise.reject(error));
    if (!wanted.aborted && reply.task_version !== session.bank.task.version) await loadBank();
    if (wanted.aborted) return;
    show(items, reply.rows.map(item));
    summary.textContent = describe(reply);
    more.hidden = reply.rows.length >= reply.total;
  }

  /** Runs the action, shows the rows as they then are, and keeps the focus at the same place. */
  function change(position, action) {
    return errors.guard(() => whileLocked(controls, () => action().finally(fetchRows)).finally(() => {
      pause.start();
      (items.children[position] ?? items.lastElementChild ?? lastChange).querySelector("button")?.focus();
    }));
  }

  function write(request, row, position) {
    if (controls.disabled || pause.holds()) return;
    show(lastChange, `Saving: ${request.summary}`);
    change(position, async () => showSaved(request, await send(request, { left: signal }).finally(() => show(lastChange)), row, position));
  }

  function showSaved(request, { version, overruled }, row, position) {
    const text = overruled ? `Your answer is stored, but does not count. ${overruled}` : `Saved: ${request.summary}`;
    const undo = request.body.is_ruling && version !== request.body.version && button("Undo", () => withdraw({ ...row, version }, position));
    show(lastChange, element("span", { dir: "auto" }, text), undo);
  }

  function withdraw(row, position) {
    write({ path: "withdrawal", body: about(row), summary: answerText({ label: "taking back the ruling" }, row) }, row, position);
  }

  function item(row, position) {
    const { task } = session.bank;
    const rule = (label) => write(correction(row, { label, labelInIds: withIds(label, task) }, true), row, position);
    const verdicts = row.conflict
      ? row.answers.filter((one) => one.label !== null).map((one) => button(said(one), () => rule(one.label)))
      : [];
    const open = (isRuling) => editDialog(row, isRuling, (request, reply) => change(position, async () => reply && showSaved(request, reply, row, position)));
    const changes = [
      row.answers.some((one) => one.ruling) && button("Take back the ruling", () => withdraw(row, position), { style: "quiet" }),
      row.conflict && button("Another label", () => open(true), { style: "quiet" }),
      !filters().only_conflicts && button("Change", () => open(row.takes_ruling), { style: "quiet" }),
    ];
    const buttons = element("div", { class: "row changes" }, changes);
    return element(
      "li",
      {},
      exampleCard(row),
      element("div", { class: "row" }, standing(row), !row.conflict && buttons),
      row.conflict && element("div", { class: "row" }, verdicts, buttons),
    );
  }

  more.hidden = true;
  return { node: element("div", {}, summary, errors.node, controls), load };
}

/** The label that counts, who gave it, and unless they are buttons, the other answers. */
function standing(row) {
  const others = row.conflict ? [] : row.answers.filter((one) => !one.counts).map(said);
  const givers = row.answers.filter((one) => one.counts).map((one) => (one.ruling ? `ruling by ${one.by}` : one.by));
  const notes = [`${row.conflict ? "counts for now: " : ""}${givers.join(", ")}`, ...others];
  return [chip(row.label), element("span", { class: "hint", dir: "auto" }, notes.filter(Boolean).join(" · "))];
}

function correction(row, answer, isRuling) {
  const body = { ...about(row), label: answer.labelInIds, form: answer.form, is_ruling: isRuling };
  return { path: "correction", body, summary: `${isRuling ? "the ruling " : ""}${answerText(answer, row)}` };
}

/** `onchanged` is called at the end if the row has changed, with the write and its reply if that was done here. */
function editDialog(opened, isRuling, onchanged) {
  const draft = stored(["correction draft", opened.check], sessionStorage);
  const ruling = element("input", { type: "checkbox", checked: isRuling });
  const standingLine = element("p", { class: "row" }, standing({ ...opened, conflict: false }));
  let row = opened;
  let saved = [];

  async function save(answer) {
    const request = correction(row, answer, ruling.checked);
    try {
      saved = [request, await write(request)];
      close();
    } catch (error) {
      editor.mark?.(error.fields ?? {});
      // They have been told what they would replace, so saving again may do that.
      if (error.now) show(standingLine, standing({ ...(row = error.now), conflict: false }));
      throw error;
    }
  }

  const editor = editorFor(row, (answer) => guard(() => save(answer)));
  const own = !isRuling && row.answers.find((one) => one.is_yours && !one.ruling);
  const label = own?.label ?? row.label;
  if (draft.get()) editor.restore(draft.get());
  else if (label !== null) editor.fill?.(label);
  const choice = row.answers.some((one) => !one.is_yours || one.ruling) && element("label", { class: "toggle" }, ruling, "As a ruling, which overrules all other answers");
  const content = element("div", { oninput: () => draft.set(editor.read()) }, exampleCard(row), standingLine, choice, editor.node);
  const { write, guard, close } = writingDialog("Change the label", content, {
    onclose: () => {
      draft.remove();
      if (saved.length > 0 || row !== opened) onchanged(...saved);
    },
  });
  editor.first.focus();
}
