// The section on each class's share of the pool, as `icl shares` gives it.

import { get } from "./api.js";
import { bar } from "./charts.js";
import { count, element, errorLine, labelled, percent, show, table } from "./dom.js";

/** Without the command that a remedy names, since the page draws its own hold-out. */
const hint = (text) => element("p", { class: "hint" }, text.replaceAll(/ with `[^`]*`/g, ""));

/** It loads by itself, so the rest of the view does not wait for it. */
export function sharesSection() {
  const [choice, content, errors] = [element("div"), element("div", { "aria-live": "polite" }), errorLine()];
  const section = element("section", {}, element("h2", {}, "Shares of the pool"), choice, content, errors.node);
  let request = null;

  async function load(by) {
    request?.abort();
    request = new AbortController();
    show(content, hint("Estimating…"));
    const shares = await errors.guard(() => get("shares", { by }, request.signal));
    if (!shares) return;
    // Outputs that are no classes or tags have no shares.
    section.hidden = !shares.columns;
    if (!shares.columns) return;
    if (!choice.hasChildNodes() && shares.columns.length > 0 && !shares.problem) show(choice, columnChoice(shares.columns, load));
    show(content, shares.problem ? hint(shares.problem) : sharesTable(shares, by));
  }

  load("");
  return section;
}

function columnChoice(columns, load) {
  const options = columns.map((name) => element("option", { value: name }, name));
  return labelled("Group by", element("select", { onchange: (event) => load(event.target.value) }, element("option", { value: "" }, "Nothing"), options));
}

function sharesTable({ rows, total, notes }, by) {
  const cells = rows.map((row) => [
    ...(by ? [row.group || "(empty)"] : []),
    row.class,
    bar(row.value, percent(row.value, 1)),
    `${percent(row.low, 1)} to ${percent(row.high, 1)}`,
  ]);
  const headings = [...(by ? [by] : []), "Class", "Share", "95% interval"];
  return [hint(`Of ${count(total, "row")}, by the model and corrected on the held-out labels.`), table("Shares", headings, cells), notes.map(hint)];
}
