// The view of the classes: adding, renaming, merging and describing them.

import { writingDialog } from "./dialogs.js";
import { button, element, labelled, show, table } from "./dom.js";
import { delivered } from "./outbox.js";
import { loadBank, session, stored } from "./session.js";

const nameBox = (value) => element("input", { value, required: true, maxlength: 500, dir: "auto", autocomplete: "off" });

export async function classesView(root) {
  await delivered();
  await loadBank();
  const refresh = () => classesView(root);
  const rows = session.bank.task.classes.map((one) => [
    one.name,
    one.description,
    String(one.labelled),
    String(one.holdout),
    button("Edit", () => editDialog(one, refresh), { style: "quiet", label: `Edit ${one.name}` }),
  ]);
  const hint = element("p", { class: "hint" }, "A sentence that describes a class helps people and the model alike.");
  const add = button("New class", () => newClassDialog("", "Add", refresh));
  const headings = ["Class", "Description", "Labels", "Held out", ""];
  show(root, element("div", { class: "row spread" }, hint, add), table("Classes", headings, rows));
}

/** `action` says all that its button does. `onadded` gets the class's id. */
export function newClassDialog(typed, action, onadded, onclose) {
  const name = nameBox(typed);
  let warnedAbout = null;

  async function add() {
    try {
      const body = { name: name.value, is_confirmed: warnedAbout === name.value };
      const { id, task } = await write({ path: "new-class", body, summary: `the new class ${name.value}` });
      session.bank.task = task;
      close();
      onadded(id);
    } catch (error) {
      if (!error.resembles) throw error;
      warnedAbout = name.value;
      throw new Error(`${error.message} To add it all the same, press Enter again.`);
    }
  }

  const { write, close } = writingDialog("New class", labelled("Name", name), { action, onsubmit: add, onclose });
}

function editDialog(opened, onclose) {
  const draft = stored(["class draft", opened.id, opened.version], sessionStorage);
  const start = draft.get() ?? opened;
  const boxes = { name: nameBox(start.name), description: element("input", { value: start.description, dir: "auto" }) };
  const entered = () => ({ name: boxes.name.value, description: boxes.description.value });
  // No key that saves can also confirm, since a merge cannot be undone.
  const mergeButton = element("p");
  let seen = opened;

  async function save(mergeInto) {
    const { name, description } = entered();
    const body = { id: seen.id, version: seen.version, name, description, merge_into: mergeInto };
    show(mergeButton);
    try {
      await write({ path: "class", body, summary: `the class ${name}${description && `: ${description}`}` });
      close();
    } catch (error) {
      if (error.merge_into) show(mergeButton, button(`Merge ${seen.name} into ${name}`, () => guard(() => save(error.merge_into))));
      if (error.now) catchUp(error.now);
      throw error;
    }
  }

  /** What they have not changed follows the class, so that saving again does not put it back. */
  function catchUp(now) {
    for (const [part, box] of Object.entries(boxes)) if (box.value === seen[part]) box.value = now[part];
    seen = now;
  }

  function oninput() {
    draft.set(entered());
    show(mergeButton);
  }

  const hint = element("p", { class: "hint" }, "Give it another class's name to merge the two.");
  const content = element("div", { oninput }, labelled("Name", boxes.name), hint, labelled("Description", boxes.description));
  const { write, guard, close } = writingDialog("Edit the class", content, {
    action: "Save",
    remedy: mergeButton,
    onsubmit: () => save(null),
    onclose: () => {
      draft.remove();
      onclose();
    },
  });
}
