// The control that starts and ends a hunt for one class or tag. A hunt belongs to one person in one tab.

import { writingDialog } from "./dialogs.js";
import { button, element, labelled, show } from "./dom.js";
import { session, stored } from "./session.js";

/** `onchange` is called when a hunt starts or ends, and `onclose` when the dialog closes. */
export function huntControl(annotator, onchange, onclose) {
  const hunted = stored(["hunt", annotator], sessionStorage);
  const classId = () => hunted.get() ?? "";
  const line = element("p", { id: "hunt", class: "hint", hidden: true });
  const toggleButton = button("", toggle, { key: "Alt+H" });

  function toggle() {
    if (classId()) return change("");
    const { classes, kind } = session.bank.task;
    if (!classes.length) return;
    // The rarest so far is the likeliest to be wanted.
    const rarest = classes.reduce((best, one) => (one.labelled + one.holdout < best.labelled + best.holdout ? one : best));
    const choice = element("select", {}, classes.map((one) => element("option", { value: one.id, selected: one === rarest }, one.name)));
    const hint = element("p", { class: "hint" }, "After the text on the screen, you get those that are likeliest to have it.");
    const onsubmit = () => {
      close();
      change(choice.value);
    };
    const content = [labelled(kind === "tags" ? "Tag" : "Class", choice), hint];
    const { close } = writingDialog("Hunt", content, { action: "Start the hunt", onsubmit, onclose });
  }

  function change(id) {
    hunted.set(id);
    present(null);
    onchange();
  }

  /** Takes what the server says about the hunt. */
  function present(hunt) {
    toggleButton.firstChild.data = classId() ? "End the hunt" : "Hunt";
    line.hidden = !(hunt && classId());
    if (line.hidden) return;
    const name = element("strong", { dir: "auto" }, hunt.name);
    if (hunt.problem) show(line, "Cannot hunt for ", name, `. ${hunt.problem}`);
    else show(line, "Hunting for ", name, `: ${hunt.found.toLocaleString("en")} found. ${hunt.left ?? ""}`);
  }

  present(null);
  return { button: toggleButton, line, classId, toggle, present };
}
