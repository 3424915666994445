"""The `vllm:` engine on a stand-in that fails as vLLM 0.36's source does, with the real llguidance."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
from llguidance import LLMatcher

import icl
from icl.core.records import Constraint
from icl.engines.engine import GenerationOptions


class VLLMError(Exception):
    pass


class VLLMClientError(VLLMError):
    pass


class StandIn:
    """`fault` may raise on a request, or give its `finish_reason`."""

    def __init__(self):
        self.fault = lambda request: None
        self.starts, self.answered = 0, []
        self.llm_engine = SimpleNamespace(
            engine_core=SimpleNamespace(shutdown=lambda: None),
            model_config=SimpleNamespace(try_get_generation_config=dict),
        )

    def start(self, **_):
        self.starts += 1
        return self

    def generate(self, prompts, requests, **_):
        (request,) = requests
        if schema := request.get("structured_outputs", {}).get("json"):
            grammar = LLMatcher.grammar_from_json_schema(schema, defaults={"whitespace_flexible": False})
            if error := LLMatcher.validate_grammar(grammar):
                raise VLLMClientError(f"Grammar error: {error}")
        ending = self.fault(request) or "stop"
        self.answered.append(request)
        logprobs = [{16: SimpleNamespace(logprob=-1.0)}]
        return [
            SimpleNamespace(
                outputs=[SimpleNamespace(token_ids=[16], logprobs=logprobs, finish_reason=ending)]
            )
        ]


@pytest.fixture
def vllm(monkeypatch):
    stand_in = StandIn()
    modules = {
        "vllm": SimpleNamespace(__spec__=ModuleSpec("vllm", None), LLM=stand_in.start, SamplingParams=dict),
        "vllm.exceptions": SimpleNamespace(VLLMError=VLLMError, VLLMClientError=VLLMClientError),
        "vllm.sampling_params": SimpleNamespace(StructuredOutputsParams=dict),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    # The engine would set these for good.
    for name in "VLLM_LOGGING_STREAM", "VLLM_NO_USAGE_STATS", "VLLM_WORKER_MULTIPROC_METHOD":
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr("gc.collect", lambda: None)
    return stand_in


@pytest.fixture
def ask(vllm, tiny_model):
    engine = icl.load_model(f"vllm:{tiny_model()}")
    return lambda constraint=None: engine.generate_with(["a"], GenerationOptions(4, (), constraint))[0].text


def raising(error):
    def fault(request):
        raise error

    return fault


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [{"type": "integer"}, {"type": "number"}]},
        {"type": "array", "uniqueItems": True},
        {"type": "string", "format": "postcode"},
    ],
)
def test_a_schema_that_hf_takes_is_enforced(vllm, ask, schema):
    ask(Constraint(schema=schema))
    assert ["structured_outputs" in request for request in vllm.answered] == [True]


@pytest.mark.parametrize(
    ("constraint", "fault", "reason"),
    [
        (Constraint(schema={"type": "string", "pattern": "(?=a)b"}), None, "Grammar error"),
        (Constraint(("1", "2")), raising(VLLMClientError("Non-tekken Mistral tokenizers")), "Mistral"),
        (Constraint(("1", "2")), lambda request: "error", "broke off"),
    ],
)
def test_a_constraint_that_is_refused_is_left_out_with_a_note(vllm, ask, constraint, fault, reason):
    vllm.fault = lambda request: "structured_outputs" in request and fault(request)
    with pytest.warns(icl.Notice, match=f"only checked.*{reason}"):
        assert ask(constraint) == "1"


@pytest.mark.filterwarnings("error::icl.Notice")
@pytest.mark.parametrize("fault", [raising(VLLMClientError("Too long")), lambda request: "abort"])
def test_another_refusal_is_not_blamed_on_the_constraint(vllm, ask, fault):
    vllm.fault = fault
    with pytest.raises(icl.IclError, match=r"vLLM (refused|broke off) a request"):
        ask(Constraint(("1", "2")))


def test_an_engine_that_dies_is_named_and_started_again(vllm, ask):
    vllm.fault = raising(VLLMError("EngineCore encountered an issue."))
    with pytest.raises(icl.IclError, match=r"vLLM failed while it ran.*EngineCore"):
        ask()
    vllm.fault = lambda request: None
    assert (ask(), vllm.starts) == ("1", 2)
