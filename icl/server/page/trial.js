// The view for trying a query, with the labelled examples that its prediction rests on.

import { post } from "./api.js";
import { bar } from "./charts.js";
import { chip, element, errorLine, exampleCard, form, labelled, labelText, show, table } from "./dom.js";
import { saveOnEnter } from "./editors.js";
import { session, stored } from "./session.js";

export function trialView(root, signal) {
  const { inputs } = session.bank.task;
  const draft = stored(["query"], sessionStorage);
  const oninput = () => draft.set(boxes.map((box) => box.value));
  const boxes = inputs.map((_, at) => element("textarea", { rows: 2, dir: "auto", oninput }, draft.get()?.[at]));
  const result = element("div", { id: "result", "aria-live": "polite" });
  const errors = errorLine();
  let asking = new AbortController();

  function predict() {
    asking.abort();
    asking = new AbortController();
    const wanted = AbortSignal.any([signal, asking.signal]);
    const query = Object.fromEntries(inputs.map((name, at) => [name, boxes[at].value]));
    show(result, element("p", { class: "hint" }, "Predicting…"));
    errors.guard(async () => show(result, outcome(await post("trial", { query }, wanted).finally(() => wanted.aborted || show(result)))));
  }

  saveOnEnter(boxes, predict);
  const fields = inputs.map((name, at) => labelled(inputs.length > 1 ? name : "A text to try", boxes[at]));
  show(root, form(predict, fields, element("button", { class: "primary" }, "Predict")), errors.node, result);
  boxes[0].focus();
}

function outcome({ output, status, reason, unusual, best_guess: guess, likeliest, demonstrations }) {
  const headline = { ok: labelText(output), abstained: `It abstains. Its best guess is ${labelText(guess ?? "")}.` }[status] ?? "No answer";
  const examples = demonstrations.map((one) =>
    element("li", {}, exampleCard(one), chip(one.label)),
  );
  return [
    element("p", { class: "figure", dir: "auto" }, headline),
    reason && element("p", {}, reason),
    unusual && status === "ok" && element("p", {}, "This text is unusual for the model, so its score may not hold here."),
    likeliest.length > 0 && table("The likeliest", ["Class", "Probability"], likeliest.map(([name, share]) => [name, bar(share)])),
    examples.length > 0 && [element("h2", {}, "Its demonstrations"), element("ul", { class: "answers" }, examples)],
  ];
}
