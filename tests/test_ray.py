"""Studies on a real two-worker Ray cluster, on the loopback address."""

import json
import os

import pytest
from helpers import ONNX_MINILM, PLAIN, POOL_CSV, SUPPORT_TASK, TEST_CSV, all_rows

import icl
from icl.core.yaml_reader import read_yaml

# Read as Ray is imported: stay on 127.0.0.1, and report no usage.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
# By default the workers would get almost no time beside the other tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
ray = pytest.importorskip("ray")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::icl.Notice"),
]

ENGINE = """
import os, signal
from pathlib import Path
import icl

class Mortal(icl.Engine):
    '''Prefers the last label shown. Its process is killed at its third batch, until `deaths` are logged.'''
    max_context = 400

    def __init__(self, log, deaths=0):
        self.log, self.deaths, self.batches = Path(log), deaths, 0

    def count_tokens(self, prompt, choices=()):
        return len(prompt) + max(map(len, choices), default=0)

    def score(self, prompts, choices):
        self.batches += 1
        (self.log / f"pid-{os.getpid()}-gpu-{os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
        if self.batches == 3 and len(list(self.log.glob("death-*"))) < self.deaths:
            (self.log / f"death-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        rows = zip(prompts, choices)
        return [[icl.ChoiceScore(p.rfind(c) / 100 - 9, 1) for c in row] for p, row in rows]
"""


LOGGING_ENGINE = """
import uuid
from pathlib import Path
import icl

class Logging(icl.Engine):
    '''Leaves a file each time that it loads its pretended weights.'''
    max_context = 2000

    def __init__(self, log):
        self.log, self.loaded = Path(log), False

    def count_tokens(self, prompt, choices=()):
        return len(prompt) + max(map(len, choices), default=0)

    def score(self, prompts, choices):
        if not self.loaded:
            (self.log / uuid.uuid4().hex).touch()
            self.loaded = True
        if "FAIL" in prompts[0]:
            raise RuntimeError("this task fails")
        return [[icl.ChoiceScore(p.rfind(c) / 100 - 9, 1) for c in row] for p, row in zip(prompts, choices)]

    def close(self):
        self.loaded = False
"""


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with pytest.MonkeyPatch.context() as patch:
        # Even with the dashboard off, its process starts and asks cloud metadata addresses.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**27)
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    yield
    ray.shutdown()


@pytest.fixture
def mortal(write_study, tmp_path):
    (tmp_path / "my_engine.py").write_text(ENGINE)

    def run(name, deaths=0, **options):
        (log := tmp_path / f"{name}-log").mkdir()
        model = {"model": "my_engine:Mortal", "log": str(log), "deaths": deaths, "cache": False, **PLAIN}
        study = write_study(models=[model], seeds=[0, 1], embedder=ONNX_MINILM)
        return icl.run(study, tmp_path / name, progress=False, **options), log

    return run


def test_a_worker_gets_a_teachers_labels(write_study, tmp_path):
    teacher = {"model": "toy_parts:Echo", "labels": 20}
    models = [{"model": "hybrid", "gpus": 0, "teacher": teacher}]
    study = write_study(models=models, methods=["adaptive"], budgets=[0, 6], embedder="toy_parts:WordHash")
    on_ray = icl.run(study, tmp_path / "ray", ray="auto", progress=False)
    assert [cell["teacher_labels"] for cell in on_ray.cells] == [20, 20, None]
    assert on_ray.rows == icl.run(study, tmp_path / "serial", progress=False).rows


def test_two_workers_give_the_serial_results(write_study, tiny, tiny_masked, tmp_path):
    models = [tiny(cache=False), "knn", {"model": f"promptal:{tiny_masked()}", "epochs": 1}]
    models.append(tiny(cache=False) | {"model": "hybrid", "llm": tiny()["model"], "as": "both"})
    study = write_study(
        models=models,
        methods=["random", "votek"],
        seeds=[0, 1],
        pool_size=30,
        test_size=6,
        embedder=ONNX_MINILM,
    )
    on_ray = icl.run(study, tmp_path / "ray", ray="auto", progress=False)
    serial = icl.run(study, tmp_path / "serial", progress=False)
    assert on_ray.rows == serial.rows
    assert len(on_ray.cells) == 16
    for found, expected in zip(all_rows(on_ray), all_rows(serial), strict=True):
        assert found["demonstration_ids"] == expected["demonstration_ids"]
        assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


def test_a_suites_tasks_share_one_model_and_a_failing_one_leaves_the_others(tmp_path):
    (tmp_path / "my_logging.py").write_text(LOGGING_ENGINE)
    (log := tmp_path / "log").mkdir()
    data = {"train": str(POOL_CSV), "test": str(TEST_CSV)}
    task = {"task": str(SUPPORT_TASK), "data": data}
    failing = task | {"task": read_yaml(SUPPORT_TASK) | {"instruction": "FAIL"}}
    suite = {
        "tasks": [task | {"as": "one"}, failing | {"as": "two"}, task | {"as": "three", "budgets": [5]}],
        "models": [{"model": "my_logging:Logging", "log": str(log), "cache": False}],
        "embedder": ONNX_MINILM,
        "methods": ["mfl"],
        "budgets": [4],
        "pool_size": 30,
        "replicates": 2,
        "test_size": 4,
    }
    (path := tmp_path / "suite.yaml").write_text(json.dumps(suite))
    with pytest.warns(icl.Notice, match="this task fails"):
        on_ray = icl.run(path, tmp_path / "ray", ray="auto", progress=False)
    # Each of the two workers has one replicate of every task.
    assert len(list(log.iterdir())) == 2
    assert {row["task"] for row in on_ray.missing} == {"two"}
    assert len(on_ray.cells) == 4
    assert on_ray.rows == icl.run(path, tmp_path / "serial", progress=False).rows


def test_workers_have_the_vectors_that_each_prompt_needs(run, tmp_path):
    keys = {
        "embedder": "toy_parts:WordHash",
        "methods": ["random"],
        "models": [{"model": "hybrid", "gpus": 0}],
    }
    serial = run(**keys, prompts={"plain": {}, "described": {"descriptions": {"login": "Passwords"}}})
    on_ray = icl.run(tmp_path / "study.yaml", tmp_path / "ray", ray="auto", progress=False)
    assert len(on_ray.cells) == 2
    assert all_rows(on_ray) == all_rows(serial)


def test_a_killed_worker_changes_nothing(mortal):
    on_ray, log = mortal("ray", deaths=1, ray="auto")
    workers = {path.name.split("-")[1] for path in log.glob("pid-*")}
    assert len(workers) == 2 + len(list(log.glob("death-*"))) > 2
    assert str(os.getpid()) not in workers
    assert not on_ray.missing
    assert all_rows(on_ray) == all_rows(mortal("serial")[0])


def test_a_worker_that_always_dies_leaves_its_cells_missing(mortal, monkeypatch):
    monkeypatch.setattr("icl.eval.cluster.RETRIES", 1)
    with pytest.warns(icl.Notice, match="Ray lost its worker"):
        results, _ = mortal("ray", deaths=99, ray="auto")
    assert (len(results.cells), len(results.missing)) == (2, 2)


ENCODER = """
import os, signal
from pathlib import Path

LOG = Path(__file__).parent

class Numbers:
    '''One process is killed as it meets the text 77.'''
    def encode(self, texts):
        (LOG / f"pid-{os.getpid()}").touch()
        if "77" in texts and not (LOG / "death").exists():
            (LOG / "death").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        numbers = [int(text) if text.isdigit() else 1 for text in texts]
        return [[number % 7, number % 11, number**0.5] for number in numbers]
"""


def test_a_pool_is_embedded_by_the_workers_even_if_one_is_killed(tmp_path, monkeypatch, empty_cache):
    (tmp_path / "my_encoder.py").write_text(ENCODER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("icl.embedding.embedder.MAX_LOCAL_TEXTS", 10)
    monkeypatch.setattr("icl.embedding.embedder.TEXTS_PER_RAY_SHARD", 20)
    texts = list(map(str, range(200)))
    picks = icl.select(texts, 8, "mfl", embedder="my_encoder:Numbers", ray="auto")
    assert picks == icl.select([[n % 7, n % 11, n**0.5] for n in range(200)], 8, "mfl")
    assert icl.select(texts, 8, "mfl", embedder="my_encoder:Numbers") == picks
    workers = {path.name for path in tmp_path.glob("pid-*")}
    assert (tmp_path / "death").exists()
    assert len(workers) >= 2
    assert f"pid-{os.getpid()}" not in workers
