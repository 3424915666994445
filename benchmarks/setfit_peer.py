"""SetFit on its best model, with its paper's recipe: one epoch of 20 pairs of each kind for each label."""

import time
from functools import partial

import torch

from benchmarks.measuring import scratch, size
from benchmarks.samples import MINILM

MODEL = size("sentence-transformers/paraphrase-mpnet-base-v2", MINILM)


def load():
    from setfit import SetFitModel

    return SetFitModel.from_pretrained(MODEL)


def trial(task, labels, test):
    """Its answers, and the processor seconds to train and to give them."""
    from datasets import Dataset
    from setfit import Trainer, TrainingArguments, get_templated_dataset

    classes, model = list(task.classes), load()
    columns = {
        "text": [row.example.text for row in labels],
        "label": [classes.index(row.output) for row in labels],
    }
    # It learns from the classes' names too, as `hybrid` does.
    dataset = get_templated_dataset(Dataset.from_dict(columns), candidate_labels=list(task.classes.values()))
    _skip_padding(model.model_body[0])
    start = time.process_time()
    with scratch() as folder:
        arguments = TrainingArguments(
            str(folder),
            num_iterations=size(20, 1),
            report_to="none",
            save_strategy="no",
            show_progress_bar=False,
        )
        Trainer(model=model, args=arguments, train_dataset=dataset).train()
    numbers = model.predict([row.example.text for row in test]).tolist()
    return {"outputs": [classes[number] for number in numbers], "seconds": time.process_time() - start}


def _skip_padding(transformer):
    """Our batches have next to no padding, so SetFit need not pay for its own. Its results stay the same."""
    batch = {}

    def remember_mask(_, arguments):
        batch["mask"] = arguments[0]["attention_mask"].bool()

    def on_tokens(layer, states):
        outputs = states.new_zeros(*states.shape[:2], layer.out_features)
        outputs[batch["mask"]] = torch.nn.functional.linear(states[batch["mask"]], layer.weight, layer.bias)
        return outputs

    transformer.register_forward_pre_hook(remember_mask)
    for layer in transformer.auto_model.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.forward = partial(on_tokens, layer)
