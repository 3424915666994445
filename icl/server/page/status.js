// The view of what `icl status` knows.

import { get } from "./api.js";
import { bar, learningCurve } from "./charts.js";
import { button, count, element, errorLine, labelText, percent, show, table } from "./dom.js";
import { send } from "./outbox.js";
import { session, withIds } from "./session.js";
import { sharesSection } from "./shares.js";

const SUSPECTS_SHOWN = 20;
const VIEW_OF_COMMAND = { conflicts: "Conflicts", classes: "Classes" };
const VERDICTS = { "go on": "Go on.", stop: "Stop.", "too early": "Too early to say." };

export async function statusView(root) {
  show(root, element("p", { class: "empty", role: "status" }, "Measuring the model…"));
  const status = await get("status");
  const parts = [failure, tiles, nextSteps, teachers, batches, curve, classes, sharesSection, confusions, suspectLabels, clusters, people];
  show(root, parts.map((part) => part(status)));
}

const section = (title, ...content) => element("section", {}, element("h2", {}, title), content);
const hint = (text) => element("p", { class: "hint" }, text);
const points = (share) => (100 * share).toFixed(1);
const interval = ({ low, high }) => `${percent(low)} to ${percent(high)}`;
const failure = ({ error }) => error && element("p", { class: "error", role: "alert" }, `The model could not be scored. ${error}`);

function tile(value, title, detail) {
  return element("div", { class: "tile" }, element("h2", {}, title), element("p", { class: "figure" }, value), hint(detail));
}

function tiles({ estimate, scores, spent, answered, coverage, ...counts }) {
  const score = estimate
    ? tile(
        percent(estimate.value, 1),
        `${estimate.metric.replaceAll("_", " ")} of ${estimate.model}`,
        `95% interval ${interval(estimate)}, from ${count(estimate.n, "held-out label")}` +
          (estimate.demonstrations ? ` and ${estimate.demonstrations} others.` : ".") +
          ` Always giving the commonest label would score ${percent(estimate.majority)}.` +
          Object.values(scores).slice(1).map((other) => ` Its ${other.metric.replaceAll("_", " ")} is ${percent(other.value)} (${interval(other)}).`).join("") +
          (spent?.cost ? ` Measuring cost $${spent.cost.toFixed(4)}.` : "") +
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
  return element("div", { class: "tiles" }, score, shares, tile(counts.labelled.toLocaleString("en"), counts.teachers.length ? "Labels by people" : "Labels", detail));
}

function nextSteps({ advice, next_steps: steps, pending }) {
  if (!advice.verdict) return null;
  const canLabel = !session.bank.read_only && advice.left + pending > 0;
  const link = element("a", { href: "#label" }, advice.find ? `Hunt for ${advice.find} under Label` : "Label more texts");
  const withViews = (step) => step.split("`").map((part, at) => (at % 2 ? viewOrCommand(part) : part));
  const action = advice.next === "people" ? canLabel && [link, "."] : withViews(advice.action);
  const upkeep = session.bank.read_only ? [] : steps.slice(1);
  return section(
    "What next",
    element("p", { id: "advice" }, element("strong", {}, VERDICTS[advice.verdict]), ` ${advice.reason} `, action),
    upkeep.length > 0 && element("ul", {}, upkeep.map((step) => element("li", {}, withViews(step)))),
  );
}

function viewOrCommand(command) {
  const view = VIEW_OF_COMMAND[command.split(" ")[1]];
  if (!view) return element("code", {}, command.replace(/^icl \w+/, (start) => `${start} ${session.bank.name}`));
  return element("a", { href: `#${view.toLowerCase()}` }, view);
}

const signed = (share) => `${share < 0 ? "−" : "+"}${points(Math.abs(share))}`;
const dollars = (cost) => (cost === null ? "unknown" : cost > 0 && cost < 0.01 ? "under $0.01" : `$${cost.toFixed(2)}`);

function teachers({ teachers: all, estimate }) {
  return all.map(({ model, labels, trusted, cost_per_1000: cost, holdout: scores }) => {
    const score = (side) => (scores ? `${percent(scores[side].value, 1)} (${interval(scores[side])})` : "–");
    const rows = [["Teacher", score("teacher"), dollars(cost)], ...(estimate ? [["Student", score("student"), dollars(estimate.cost_per_1000)]] : [])];
    const lead = scores?.difference;
    return section(
      `The teacher ${model}`,
      element("p", {}, `Its ${count(labels, "label")} outside the hold-out: ${trusted ? "trusted, and learnt from" : "ignored"}.`),
      table(`The teacher ${model}`, ["Model", scores ? `Score (${scores.metric.replaceAll("_", " ")})` : "Score", "1,000 queries"], rows),
      lead && element("p", {}, `On the same ${count(scores.n, "held-out text")}, the student's lead is ${signed(lead.value)} points (95% interval ${signed(lead.low)} to ${signed(lead.high)}).`),
      scores?.missing > 0 && hint(`It has not labelled the other ${scores.missing}, which may be harder or easier. The interval allows for any answers to those.`),
      !scores && hint("A score takes held-out texts that both people and the teacher have labelled."),
    );
  });
}

function batches({ batches: all }) {
  const rows = all.map((one) => [one.batch ? String(one.batch) : "No longer in the pool", percent(one.share), String(one.n), one.n ? `${percent(one.value)} (${interval(one)})` : ""]);
  return rows.length > 0 && section("Each batch of texts", table("Batches", ["Batch", "Of the pool", "Held out", "Score"], rows));
}

function clusters({ clusters: all }) {
  const rows = all.map((one) => [percent(one.share), one.words.join(", "), one.examples[0].text]);
  return rows.length > 0 && section("Texts that no class fits", hint("They may need a new class."), table("Clusters", ["Of the pool", "Words", "Such as"], rows));
}

function curve({ learning_curve: curvePoints, expected_gain: gain, teachers: all }) {
  const whose = all.some((one) => one.trusted) && hint("These are people's labels. Each point has all of the teachers' too.");
  const forecast = gain && `${gain.labels} more labels would probably add ${points(gain.value)} points (${points(gain.low)} to ${points(gain.high)}). That follows from how much the answers still change.`;
  return curvePoints.length > 0 && section("Would more labels help?", forecast && element("p", {}, forecast), whose, learningCurve(curvePoints, gain));
}

function classes({ classes: counts, class_scores: scores }) {
  const most = Math.max(1, ...Object.values(counts));
  const byName = new Map(scores.map((row) => [row.name, row]));
  const names = [...new Set([...byName.keys(), ...Object.keys(counts)])];
  const rows = names.map((name) => {
    const [score, labels] = [byName.get(name), Object.hasOwn(counts, name) ? counts[name] : null];
    const measured = score ? [...[score.precision, score.recall].map((share) => (share === null ? "" : bar(share))), score.support ? interval({ low: score.recall_low, high: score.recall_high }) : "", String(score.support)] : ["", "", "", "0"];
    return [name, labels === null ? "" : bar(labels / most, String(labels)), ...(scores.length ? measured : [])];
  });
  const headings = ["Class", "Labels", ...(scores.length ? ["Precision", "Recall", "Its 95% interval", "Held out"] : [])];
  const caveat = scores.length > 0 && hint("The weakest come first.");
  return rows.length > 0 && section("Classes", caveat, table("Classes", headings, rows));
}

function confusions({ confusions: pairs }) {
  const rows = pairs.map((pair) => [pair.label, pair.predicted ?? "nothing", String(pair.count)]);
  return rows.length > 0 && section("The commonest mistakes", table("Mistakes", ["Label", "Taken for", "Times"], rows));
}

function suspectLabels({ suspects, disagreements }) {
  const byId = new Map([...(suspects ?? []), ...disagreements].reverse().map((row) => [row.id, row]));
  const ids = [...new Set([...(suspects ?? []), ...disagreements].map((row) => row.id))].slice(0, SUSPECTS_SHOWN);
  const link = (row) => (session.bank.read_only ? row.text : element("a", { href: `#earlier?${new URLSearchParams({ id: row.id })}` }, row.text));
  const errors = errorLine();
  const confirm = (row) => {
    const control = button("It is right", () => errors.guard(() => confirmLabel(row).then(() => control.replaceWith("Confirmed"))), { style: "quiet" });
    return control;
  };
  const cells = (row) => [link(row), labelText(row.label), labelText(row.model_says ?? row.neighbours_say), ...(session.bank.read_only ? [] : [confirm(row)])];
  const headings = ["Text", "Label", "Perhaps", ...(session.bank.read_only ? [] : ["Check"])];
  return ids.length > 0 && section("Labels to check", errors.node, table("Labels to check", headings, ids.map((id) => cells(byId.get(id)))));
}

/** A ruling takes the label off the list. */
async function confirmLabel({ id, label }) {
  const { annotator } = session;
  if (!annotator) throw new Error("Give your name under Label first.");
  const [row] = (await get("answers", { example_id: id, annotator })).rows;
  if (row?.label !== label) throw new Error("This label has changed meanwhile.");
  const body = { annotator, id, check: row.check, version: row.version, label: withIds(label, session.bank.task), is_ruling: true };
  await send({ path: "correction", body, summary: `confirming ${labelText(label)}` });
}

function people({ agreement, conflicts, suggestions }) {
  const lines = [
    agreement && `Answers, with the hold-out: ${Object.entries(agreement.annotators).map((entry) => entry.join(" ")).join(", ")}.`,
    agreement?.alpha != null && `Krippendorff's alpha is ${agreement.alpha.toFixed(2)}, on ${count(agreement.examples, "text")} with several answers. ${count(conflicts, "conflict")}.`,
    suggestions && `${count(suggestions.shown, "answer")} came after a suggestion, and ${suggestions.took} took it.`,
  ].filter(Boolean);
  return lines.length > 0 && section("Annotators", lines.map((line) => element("p", {}, line)));
}
