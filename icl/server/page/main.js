// Starts the page, and shows the view that the address names.

import { conflictsView, earlierView } from "./answers.js";
import { classesView } from "./classes.js";
import { element, errorLine, form, labelled, show } from "./dom.js";
import { labelView } from "./label.js";
import { resume } from "./outbox.js";
import { hasClasses, loadBank, remember, session } from "./session.js";
import { statusView } from "./status.js";
import { trialView } from "./trial.js";

const VIEWS = [
  { name: "label", title: "Label", open: labelView, writes: true },
  { name: "earlier", title: "Earlier", open: earlierView, writes: true },
  { name: "conflicts", title: "Conflicts", open: conflictsView, writes: true },
  { name: "classes", title: "Classes", open: classesView, writes: true, needsClasses: true },
  { name: "status", title: "Status", open: statusView, needsBank: true },
  { name: "try", title: "Try", open: trialView },
];
const annotatorButton = document.getElementById("annotator");
let leaving = new AbortController();

/** Each view gets a place of its own, so that a late reply cannot draw over the next. */
function enter(open, parameters) {
  leaving.abort();
  leaving = new AbortController();
  const [root, errors] = [element("div"), errorLine()];
  show(document.getElementById("view"), errors.node, root);
  return errors.guard(() => open(root, leaving.signal, parameters));
}

function route() {
  const { name: bankName, read_only: isReadOnly, is_model: isModel } = session.bank;
  const views = VIEWS.filter(
    (view) => !(view.writes && isReadOnly) && !(view.needsBank && isModel) && (hasClasses() || !view.needsClasses),
  );
  const [name, query] = location.hash.slice(1).split("?");
  const current = views.find((view) => view.name === name) ?? views[0];
  const link = (view) => element("a", { href: `#${view.name}`, "aria-current": view === current && "page" }, view.title);
  show(document.getElementById("views"), views.map(link));
  document.getElementById("bank-name").textContent = bankName;
  const remote = document.getElementById("remote");
  remote.hidden = !session.bank.remote_model;
  remote.textContent = remote.hidden ? "" : `Suggestions, predictions and the status ask ${session.bank.remote_model} on a server, which may cost money.`;
  document.title = `${current.title} · ${bankName}`;
  annotatorButton.textContent = session.annotator;
  annotatorButton.hidden = isReadOnly || !session.annotator;
  enter(current.writes && !session.annotator ? nameView : current.open, new URLSearchParams(query));
}

function nameView(root) {
  const name = element("input", { value: session.annotator, required: true, pattern: ".*\\S.*", maxlength: 100, autocomplete: "nickname" });
  const start = () => {
    remember("annotator", name.value.trim());
    route();
  };
  const hint = element("p", { class: "hint" }, "It is stored with each of your answers.");
  show(root, element("div", { class: "welcome" }, form(start, labelled("Your name", name), hint, element("button", { class: "primary" }, "Start"))));
  name.select();
  name.focus();
}

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

// The second click of a double click would act on whatever has appeared since the first.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, [role=option]")) swallow(event);
}, { capture: true });
// So would a key that is held down.
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && !(event.shiftKey && event.target.matches("textarea"))) swallow(event);
}, { capture: true });
annotatorButton.addEventListener("click", () => enter(nameView));
enter(async () => {
  await loadBank();
  if (!session.bank.read_only) resume();
  addEventListener("hashchange", route);
  route();
});
