"""A whole learner that trains a network: a bag of letters."""

import string

import torch
from tokenizers import Tokenizer, models

from icl.learners.network.learner import NetworkLearner, NetworkSettings

LETTERS = {letter: number for number, letter in enumerate(string.ascii_letters)}


class BagSettings(NetworkSettings):
    learning_rate: float = 0.05
    width: int = 16
    smoothing: float = 0.05


class Bag(torch.nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.letters = torch.nn.Embedding(len(LETTERS), width)
        self.head = torch.nn.Linear(width, classes)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[:, :, None]
        return self.head((self.letters(input_ids) * mask).sum(1) / mask.sum(1).clamp(min=1))


class BagOfLetters(NetworkLearner):
    settings_class = BagSettings

    def tokenizer(self, labelled):
        return Tokenizer(models.BPE(LETTERS, [])).to_str()

    def network(self, labelled):
        return Bag(self.settings.width, len(labelled.task.classes))

    def loss(self, logits, targets):
        return torch.nn.functional.cross_entropy(logits, targets, label_smoothing=self.settings.smoothing)
