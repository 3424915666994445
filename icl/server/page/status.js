// The view of what `icl status` knows.

import { get } from "./api.js";
import { bar, learningCurve } from "./charts.js";
import { count, element, labelText, percent, show, table } from "./dom.js";
import { session } from "./session.js";

const SUSPECTS_SHOWN = 20;
const VIEW_OF_COMMAND = { label: "Label", select: "Label", conflicts: "Conflicts", classes: "Classes" };

export async function statusView(root) {
  show(root, element("p", { class: "empty", role: "status" }, "Measuring the model…"));
  const status = await get("status");
  const parts = [tiles, nextSteps, curve, classes, confusions, suspectLabels, people];
  show(root, parts.map((part) => part(status)));
}

const section = (title, ...content) => element("section", {}, element("h2", {}, title), content);
const hint = (text) => element("p", { class: "hint" }, text);
const points = (share) => (100 * share).toFixed(1);

function tile(value, title, detail) {
  return element("div", { class: "tile" }, element("h2", {}, title), element("p", { class: "figure" }, value), hint(detail));
}

function tiles({ estimate, answered, coverage, ...counts }) {
  const score = estimate
    ? tile(
        percent(estimate.value, 1),
        `${estimate.metric.replaceAll("_", " ")} of ${estimate.model}`,
        `95% interval ${percent(estimate.low)} to ${percent(estimate.high)}, from ${count(estimate.n, "held-out label")}.` +
          (estimate.from_earlier_pool ? " They were drawn from an earlier pool." : "") +
          (estimate.caveat ? ` ${estimate.caveat}` : "") +
          (estimate.unanswered ? ` ${estimate.unanswered} more have no label.` : ""),
      )
    : tile("–", "Score", "It takes a model and held-out labels.");
  const shares = answered.map(({ precision, share, labels_needed: needed }) => {
    const lack = needed ? `It takes about ${needed} more held-out labels to promise that.` : "The model is not yet good enough.";
    return tile(share ? percent(share) : "–", `Answered at ${percent(precision)} precision`, share ? "It abstains on the rest." : lack);
  });
  const near = coverage ? ` ${percent(coverage.near)} are near a label.` : "";
  const detail = `Besides these: ${counts.holdout} held out, ${counts.pending} pending, ${counts.skipped} skipped. The pool has ${count(counts.pool, "text")}.${near}`;
  return element("div", { class: "tiles" }, score, shares, tile(counts.labelled.toLocaleString("en"), "Labels", detail));
}

function nextSteps({ next_steps: steps }) {
  const withCode = (step) => step.split("`").map((part, at) => (at % 2 ? viewOrCommand(part) : part));
  return steps.length > 0 && section("What next", element("ul", {}, steps.map((step) => element("li", {}, withCode(step)))));
}

function viewOrCommand(command) {
  const view = VIEW_OF_COMMAND[command.split(" ")[1]];
  // The page draws its own hold-out only a little at a time.
  if (!view || session.bank.read_only || command.includes("--holdout")) return element("code", {}, command.replace(/^icl \w+/, "$& BANK"));
  return element("a", { href: `#${view.toLowerCase()}` }, view);
}

function curve({ learning_curve: curvePoints, expected_gain: gain }) {
  const forecast = gain && `${gain.labels} more labels would probably add ${points(gain.value)} points (${points(gain.low)} to ${points(gain.high)}). That is a rough guess from this curve.`;
  return curvePoints.length > 0 && section("Would more labels help?", forecast && element("p", {}, forecast), learningCurve(curvePoints, gain));
}

function classes({ classes: counts, class_scores: scores }) {
  const most = Math.max(1, ...Object.values(counts));
  const byName = new Map(scores.map((row) => [row.name, row]));
  const names = [...new Set([...byName.keys(), ...Object.keys(counts)])];
  const rows = names.map((name) => {
    const [score, labels] = [byName.get(name), Object.hasOwn(counts, name) ? counts[name] : null];
    const measured = score ? [...[score.precision, score.recall].map((share) => (share === null ? "" : bar(share))), String(score.support)] : ["", "", "0"];
    return [name, labels === null ? "" : bar(labels / most, String(labels)), ...(scores.length ? measured : [])];
  });
  const headings = ["Class", "Labels", ...(scores.length ? ["Precision", "Recall", "Held out"] : [])];
  const caveat = scores.length > 0 && hint("The weakest come first. A class with few held-out labels has rough scores.");
  return rows.length > 0 && section("Classes", caveat, table("Classes", headings, rows));
}

function confusions({ confusions: pairs }) {
  const rows = pairs.map((pair) => [pair.label, pair.predicted ?? "nothing", String(pair.count)]);
  return rows.length > 0 && section("The commonest mistakes", table("Mistakes", ["Label", "Taken for", "Times"], rows));
}

function suspectLabels({ suspects, disagreements }) {
  const byId = new Map([...(suspects ?? []), ...disagreements].reverse().map((row) => [row.id, row]));
  const ids = [...new Set([...(suspects ?? []), ...disagreements].map((row) => row.id))].slice(0, SUSPECTS_SHOWN);
  const link = (row) => (session.bank.read_only ? row.text : element("a", { href: `#earlier?${new URLSearchParams({ search: row.id })}` }, row.text));
  const rows = ids.map((id) => byId.get(id)).map((row) => [link(row), labelText(row.label), labelText(row.model_says ?? row.neighbours_say)]);
  return rows.length > 0 && section("Labels to check", table("Labels to check", ["Text", "Label", "Perhaps"], rows));
}

function people({ agreement, conflicts, suggestions }) {
  const lines = [
    agreement && `Answers, with the hold-out: ${Object.entries(agreement.annotators).map((entry) => entry.join(" ")).join(", ")}.`,
    agreement?.alpha != null && `Krippendorff's alpha is ${agreement.alpha.toFixed(2)}, on ${count(agreement.examples, "text")} with several answers. ${count(conflicts, "conflict")}.`,
    suggestions && `${count(suggestions.shown, "answer")} came after a suggestion, and ${suggestions.took} took it.`,
  ].filter(Boolean);
  return lines.length > 0 && section("Annotators", lines.map((line) => element("p", {}, line)));
}
