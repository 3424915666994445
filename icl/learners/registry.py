"""The built-in learners by name. A name that ends in a colon is followed by the model to train."""

from icl.core.registry import RegistryEntry

LEARNERS = {
    "hybrid": RegistryEntry(
        "icl.learners.hybrid.learner:Hybrid", "The default: learns from labels, class names and the pool", 3
    ),
    "tuned": RegistryEntry(
        "icl.learners.tuned.learner:Tuned", "hybrid, with a short fine-tuning of its encoder"
    ),
    "knn": RegistryEntry(
        "icl.learners.embedding:NearestNeighbours", "A vote of the labelled examples, by similarity", 2
    ),
    "linear": RegistryEntry("icl.learners.embedding:LinearProbe", "Logistic regression on the embeddings", 2),
    "finetune:": RegistryEntry("icl.learners.masked.learner:FineTune", "A masked language model, fine-tuned"),
    "promptal:": RegistryEntry(
        "icl.learners.masked.learner:SoftPromptTune", "A masked language model, tuned with PromptAL's prompt"
    ),
}
#: The states that a saved model may hold. It can name no other class. The keys are part of its format.
SAVED_KINDS = {
    "hybrid": "icl.learners.hybrid.model:HybridModel",
    "hybrid-tags": "icl.learners.hybrid.tags:HybridTagsModel",
    "hybrid-llm": "icl.learners.hybrid.with_llm:HybridLlmState",
    "tuned": "icl.learners.tuned.predictor:TunedState",
    "knn": "icl.learners.embedding:NeighboursModel",
    "linear": "icl.learners.embedding:LinearModel",
    "network": "icl.learners.network.saving:NetworkState",
    "few-shot": "icl.learners.fewshot.predictor:FewShotState",
    "post-processed": "icl.learners.post_processing:PostProcessedState",
}
DEFAULT_BACKBONE = "FacebookAI/roberta-base"


def learner_name(spec: str) -> str | None:
    """The entry of `LEARNERS` that a spec names, if any."""
    prefix = f"{spec.partition(':')[0]}:"
    return next((name for name in (spec, prefix) if name in LEARNERS), None)


def backbone_of(spec: str) -> str | None:
    """The pretrained model that a spec such as `finetune:ID` trains. None for any other spec."""
    if (learner_name(spec) or "").endswith(":"):
        return spec.partition(":")[2] or DEFAULT_BACKBONE
    return None
