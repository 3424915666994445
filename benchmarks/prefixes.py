"""One `score` call on 24 prompts that share 700 tokens, and on a single prompt, in prefills of DistilGPT2."""

import itertools

import torch
from timing import median_seconds, print_ratios
from transformers import AutoModelForCausalLM, AutoTokenizer

import icl
from icl.demo import STUDY
from icl.engines.onednn import is_faster_with_onednn, use_onednn

NAME = "distilbert/distilgpt2"
CHOICES = [" delivery", " billing", " a return", " login"]


@torch.inference_mode()
def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    ids = tokenizer((STUDY.parent / "pool.csv").read_text()[:9000], verbose=False)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(NAME, activation_function="gelu_pytorch_tanh").eval()
    if is_faster_with_onednn(model):
        use_onednn(model)
    engine = icl.load_model(f"hf:{NAME}", device="cpu")
    calls = itertools.count()

    def prompts(count):
        """Each call's prefix is new, so the engine has to compute it."""
        prefix = f"{next(calls)}\n{tokenizer.decode(ids[:698])}\n"
        return [f"{prefix}{row} {tokenizer.decode(ids[700 + 28 * row :][:27])}:" for row in range(count)]

    tokens = torch.tensor([tokenizer(prompts(1)[0])["input_ids"]])
    baseline = f"bare prefill of {tokens.shape[1]} tokens"
    contenders = {
        baseline: lambda: model(tokens, logits_to_keep=1, use_cache=False),
        "one prompt": lambda: engine.score(prompts(1), [CHOICES]),
        "24 prompts": lambda: engine.score(prompts(24), [CHOICES] * 24),
    }
    print_ratios(median_seconds(contenders, 9), baseline)

    texts, gaps = prompts(24), []
    for text, scores in list(zip(texts, engine.score(texts, [CHOICES] * 24), strict=True))[::6]:
        for choice, score in zip(CHOICES, scores, strict=True):
            whole = torch.tensor([tokenizer(text + choice)["input_ids"]])
            steps = model(whole, logits_to_keep=score.tokens + 1).logits[0, :-1].log_softmax(-1)
            gaps.append(abs(steps.gather(1, whole[:, -score.tokens :].T).sum().item() - score.logprob))
    print(f"  largest difference from a plain pass: {max(gaps):.1e}")


if __name__ == "__main__":
    main()
