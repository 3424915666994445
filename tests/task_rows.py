"""Made-up rows in each built-in task's columns, and an engine that knows their answers."""

import json
import re
import sqlite3
from contextlib import closing

import icl
from icl.tasks.loading import load_task

ROWS = 12


def row(task, n):
    """Its texts hold the mark #n. Returns the row, and the reply that is right."""
    cells = {name: f"Some {name.replace('_', ' ')} #{n}" for name in task.inputs}
    cells |= dict.fromkeys(task.identities, n % 3 / 2) | ({task.unit: f"u{n // 3}"} if task.unit else {})
    if task.classes:
        label = list(task.classes)[n % len(task.classes)]
        output, reply = n % 2 * 0.7 if task.threshold else label, task.classes[label]
    elif task.choices:
        cells[task.choices[0]] = [f"ends in {way} #{n}." for way in ("rain", "sun", "snow", "fog")]
        output, reply = str(n % 4), f"{'ABCD'[n % 4]}. It is not {'BCDA'[n % 4]}."
    elif task.state:
        states = [
            {},
            {"taxi-to": f"stop {n // 3}"},
            {"taxi-to": f"stop {n // 3}", "taxi-at": "09:15"},
            {"taxi-at": "10:00"},
        ]
        cells |= {task.state: states[n % 3], task.order: n % 3}
        changes = [{"Taxi-To": f"STOP {n // 3}"}, {"taxi-at": "09:15"}, {"taxi-to": None, "taxi-at": "10:00"}]
        output, reply = states[n % 3 + 1], f"The change: {json.dumps(changes[n % 3])}"
    elif task.output_as == "sql":
        output, reply = f'SELECT a + {n} FROM t WHERE b = "x" ;', f"```sql\nselect {n} + a from t\n```"
    elif task.output_as == "answers":
        output, reply = [f"Lake {n}", f"sea {n}"], f"The Sea, {n}"
    else:
        output = reply = f"A summary of story {n}."
    return cells | {task.output: output}, reply


def write_rows(folder, name):
    """Gives the study's keys. The test file is in reverse, so that turns have to be put in order."""
    task = load_task(name)
    for split, numbers in ("train", range(ROWS, 2 * ROWS)), ("test", reversed(range(ROWS))):
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row(task, n)[0]) + "\n" for n in numbers))
    (folder / "db").mkdir()
    with closing(sqlite3.connect(folder / "db" / "one.sqlite")) as database:
        database.executescript("CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x'), (7, 'x')")
    data = {"train": "train.jsonl", "test": "test.jsonl"}
    return {"task": name, "data": data, "methods": ["random"], "budgets": [3]}


class Knowing(icl.Engine):
    """Gives the right reply, but `instead` on the row `slip`."""

    max_context = 4000

    def __init__(self, task, slip=None, instead=""):
        self.task, self.slip, self.instead = load_task(task), slip, instead

    def count_tokens(self, prompt, choices=()):
        return len(prompt) + max(map(len, choices), default=0)

    def number(self, prompt):
        return int(re.findall(r"#(\d+)", prompt)[-1])

    def score(self, prompts, choices):
        pairs = zip(map(self.number, prompts), choices, strict=True)
        return [
            [icl.ChoiceScore(-1.0 - (at != n % len(own)), 1) for at in range(len(own))] for n, own in pairs
        ]

    def generate(self, prompts, max_new_tokens, stop=()):
        numbers = map(self.number, prompts)
        return [icl.Generation(self.instead if n == self.slip else row(self.task, n)[1], 1) for n in numbers]
