"""A study against `transformers serve`, which ignores every request for log-probabilities."""

import sys
from pathlib import Path

import pytest
from helpers import PLAIN, SMOL_CHAT, all_rows, serving

import icl

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::icl.Notice"),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    pytest.importorskip("uvicorn")
    program = Path(sys.executable).with_name("transformers")
    options = ["--host", "127.0.0.1", "--port", "PORT", "--dtype", "float32", "--device", "cpu"]
    log = tmp_path_factory.mktemp("serve") / "log"
    with serving([program, "serve", SMOL_CHAT, *options], log, HF_HUB_DISABLE_UPDATE_CHECK="1") as address:
        yield address


def test_a_study_gives_what_the_same_model_gives_locally_at_the_forecast_size(url, write_study, tmp_path):
    shared = {"max_context": 200, "max_new_tokens": 4, "reasoning_tokens": 0, **PLAIN}
    served = {"model": f"openai:{SMOL_CHAT}", "base_url": url, "tokenizer": SMOL_CHAT, "concurrency": 2}
    local = {"model": f"hf:{SMOL_CHAT}", "chat": True, "scoring": "generate", "constrain": False}
    grid = {"methods": ["mfl"], "test_size": 8}
    study = write_study(models=[served | shared], **grid)
    forecast = icl.forecast(study, tmp_path / "served").models[0]
    icl.load_model(served.pop("model"), **served, reasoning_tokens=0).can_constrain()
    results = icl.run(study, tmp_path / "served")
    assert results.cells[0]["scoring"] == "generate"
    # A forecast cannot know which rows are asked again.
    again = sum(bool(row.get("asked_again")) for row in all_rows(results))
    assert results.spending["requests"] - again == forecast["requests"] == 8
    per_request = results.spending["input_tokens"] / (8 + again)
    assert per_request == pytest.approx(forecast["input_tokens"] / 8, rel=0.02)
    expected = all_rows(icl.run(write_study(models=[local | shared], **grid), tmp_path / "local"))
    assert [row["reply"] for row in all_rows(results)] == [row["reply"] for row in expected]
    assert any(row["status"] == "ok" for row in expected)


def test_a_wrong_model_name_is_not_answered_by_the_model_that_is_loaded(url):
    with pytest.raises(icl.IclError, match="no-such-model"):
        icl.load_model("openai:no-such-model", base_url=url)
