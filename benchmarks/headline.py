"""The gaps of studies/headline.yaml: between methods on one learner, and between learners on one method."""

import os
from pathlib import Path

import icl
from icl.core.yaml_reader import read_yaml

STUDY = Path(__file__).absolute().parent / "studies" / "headline.yaml"
#: Each baseline, and the budgets at which it counts. fast-votek's k are the best in
#: studies/fast_votek_k.yaml.
BASELINES = {
    "random": (18, 100),
    "fast-votek k=50": (18,),
    "fast-votek k=10": (100,),
    "fast-votek k=150": (18, 100),
}


def show(rows, budgets, against):
    for row in rows:
        if (row["task"], row["method"], row["metric"]) == ("mean", "auto", "accuracy") and row[
            "budget"
        ] in budgets:
            these, new = (
                f"{100 * row[f'{kind}low']:+.1f} to {100 * row[f'{kind}high']:+.1f}"
                for kind in ("", "new_task_")
            )
            print(
                f"auto, {row['model']}, {row['budget']} labels, against {against}: {100 * row['gap']:+.1f} "
                f"({these}; to expect on a new task, {new})"
            )


if __name__ == "__main__":
    out = Path("runs", "headline").absolute()
    # A dict's paths start at the working folder.
    os.chdir(STUDY.parent)
    for baseline, budgets in BASELINES.items():
        results = icl.run(read_yaml(STUDY) | {"baseline": baseline}, out, progress=False)
        show(results.comparisons, budgets, baseline)
    show(results.model_gaps, (18, 100), "knn")
