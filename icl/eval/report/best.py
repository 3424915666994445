"""Each task's best setting, as `icl init --from-run` reads it: see `icl.bank.from_run.BestSetting`."""

from typing import Any

from icl.eval.report.analysis import RunAnalysis, TaskAnalysis
from icl.eval.report.answer import best_settings


def settings_for_banks(run: RunAnalysis) -> dict[str, Any]:
    failed = {name: f"It could not run: {reason}" for name, reason in run.failed_tasks.items()}
    return {task.name: _best_or_reason(task) for task in run.tasks} | failed


def _best_or_reason(task: TaskAnalysis) -> dict[str, Any] | str:
    stored, parts = task.stored, task.stored.for_banks
    if parts is None:
        return (
            "An earlier release ran it, and recorded too little. Run the study again, into the same folder."
        )
    if len(task.missing):
        return f"{len(task.missing)} of its cells are not finished. Run the study again to go on."
    if not (answers := best_settings(task)):
        return f"Its test rows are too few to give {task.metric.name}."
    score, selector_model = answers[0].score, answers[0].cells[0].selector_model
    method, teacher = None, stored.teachers.get(score.model)
    if score.budget != 0 and not score.takes_whole_pool:
        method = parts["methods"][score.method] | {"model": parts["models"].get(selector_model)}
    return {
        "task": stored.prompts[score.prompt] if score.prompt else stored.task.serialize(),
        "prompt": score.prompt,
        "embedder": parts["embedder"],
        "pipeline": parts["pipelines"][score.model],
        "method": method,
        "retrieval": parts["retrieval"][score.retrieval] if score.retrieval else None,
        "model": parts["models"][score.model],
        "labels": score.labels,
        "teacher": teacher and teacher["source"] | {"labels": round(answers[0].teacher_labels or 0)},
    }
