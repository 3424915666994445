// An editor for each kind of output. Each calls `save` with {label, labelInIds} or {form}, and has:
//   read, restore  give what is entered so far as a JSON value, and put that back
//   typeAhead      takes the keys that were pressed before it was there
// One that takes more than a single pick can also `fill` in a label, and a form can `mark` its fields' problems.

import { button, chip, element, labelled, show } from "./dom.js";
import { picker } from "./picker.js";
import { session, withIds, withNames } from "./session.js";

const saveButton = (submit) => button("Save", submit, { key: "Enter", style: "primary" });

/** `onenter` is for Enter in a picker of one class, when nothing is typed or highlighted. */
export function editorFor(example, save, onenter) {
  const { task } = session.bank;
  const make = { class: oneOf, choice: oneOf, tags, fields, text }[task.kind];
  return make(task, example, (answer) => save({ ...answer, labelInIds: withIds(answer.label, task) }), onenter);
}

function oneOf(task, example, save, onenter) {
  const options = example.choices?.map((name) => ({ name })) ?? task.classes;
  const onpick = (label) => save({ label });
  const { node, input, setTyped, typeAhead } = picker({ options, noun: example.choices ? "choice" : "class", onpick, onenter });
  const restore = ({ typed }) => setTyped(typed);
  return { node, first: input, isPicker: true, read: () => ({ typed: input.value }), restore, typeAhead };
}

function tags(task, _, save) {
  const chosen = new Set();
  const summary = element("p", { class: "chosen", role: "status" });
  const summarize = () => show(summary, [...chosen].map(chip));
  const onpick = (name) => {
    if (!chosen.delete(name)) chosen.add(name);
    summarize();
  };
  const { node, input, setTyped, typeAhead, highlighted } = picker({ options: task.classes, noun: "tag", onpick, onenter: submit, chosen });

  /** A tag that is typed and not yet turned on is meant too. If the letters find none, the picker says so. */
  function submit() {
    if (input.value.trim()) {
      if (!highlighted()) return input.focus();
      fill([...chosen, highlighted()]);
    }
    save({ label: [...chosen] });
  }

  function fill(label, typed = "") {
    chosen.clear();
    label.forEach((name) => chosen.add(name));
    summarize();
    setTyped(typed);
  }

  const bar = element("div", { class: "row spread" }, summary, saveButton(submit));
  const read = () => ({ typed: input.value, ids: withIds([...chosen], task) });
  const restore = ({ typed, ids }) => fill(withNames(ids), typed);
  return { node: element("div", {}, bar, node), first: input, isPicker: true, read, restore, typeAhead, fill };
}

function fields(task, _, save) {
  const rows = task.fields.map(fieldRow);
  const controls = rows.map((row) => row.control);
  const read = () => Object.fromEntries(rows.map(({ name, control }) => [name, control.value]));
  const submit = () => save({ form: read() });
  const fill = (label) => rows.forEach(({ name, control }) => (control.value = label[name] ?? ""));

  function typeAhead(keys) {
    keys.replaceAll("\n", "").split("\t").forEach((typed, at) => {
      const control = controls[Math.min(at, controls.length - 1)];
      const isMeant = ({ value }) => value.toLowerCase().startsWith(typed.toLowerCase());
      if (!control.options) control.value += typed;
      else if (typed) control.value = [...control.options].find(isMeant)?.value ?? control.value;
      control.focus({ preventScroll: true });
    });
  }

  function mark(problems) {
    for (const { name, control, problem } of rows) {
      problem.textContent = Object.hasOwn(problems, name) ? problems[name] : "";
      control.setAttribute("aria-invalid", String(problem.textContent !== ""));
    }
    const first = rows.find(({ problem }) => problem.textContent);
    first?.control.focus({ preventScroll: true });
    first?.node.scrollIntoView({ block: "center" });
  }

  saveOnEnter(controls, submit);
  const node = element("div", {}, element("div", { class: "fields" }, rows.map((row) => row.node)), saveButton(submit));
  return { node, first: controls[0], read, restore: fill, typeAhead, fill, mark };
}

function fieldRow({ name, values, description, rules }, at) {
  const described = { "aria-describedby": `rules-${at} problem-${at}` };
  const control = values.length
    ? element("select", described, ["", ...values].map((value) => element("option", { value }, value)))
    : element("input", { ...described, autocomplete: "off", dir: "auto" });
  const help = element("div", { id: `rules-${at}`, class: "hint" }, [description, rules].map((line) => element("p", { dir: "auto" }, line)));
  const problem = element("p", { id: `problem-${at}`, class: "error" });
  return { name, control, problem, node: element("div", {}, labelled(name, control), problem, help) };
}

function text(task, _, save) {
  const box = element("textarea", { rows: task.schema ? 6 : 3, dir: "auto", class: task.schema && "code" });
  const submit = () => save({ label: box.value });
  saveOnEnter([box], submit);
  const schema = task.schema && element("pre", {}, JSON.stringify(task.schema, null, 2));
  const node = element(
    "div",
    {},
    labelled(task.schema ? "The answer, as JSON" : "The answer", box),
    element("div", { class: "row" }, saveButton(submit), element("span", { class: "hint" }, "Shift+Enter starts a new line.")),
    schema && element("details", {}, element("summary", {}, "The schema"), schema),
  );
  const fill = (label) => (box.value = typeof label === "string" ? label : JSON.stringify(label));
  const typeAhead = (keys) => (box.value += keys.replace(/^\n+|\n+$/g, ""));
  return { node, first: box, read: () => box.value, restore: fill, typeAhead, fill };
}

export function saveOnEnter(controls, submit) {
  for (const control of controls) {
    control.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      submit();
    });
  }
}
