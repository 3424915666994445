"""PromptAL's sample-aware soft prompt (equations 1 and 2 of the paper)."""

import torch
from torch import Tensor, nn

from icl.learners.masked.settings import SoftPrompting

#: The standard deviation of new weights, as in BERT and RoBERTa.
INIT_STD = 0.02


class SoftPrompt(nn.Module):
    """Computes the soft prompt for each input: P(x) = MultiHead([T; S(x)]).

    T is a task prompt shared by all inputs. S(x) = MLP(E(x)) is generated from the encoding of the input.
    """

    def __init__(self, settings: SoftPrompting, encoder_width: int, width: int) -> None:
        super().__init__()
        self._fusion = settings.fusion
        self.task = nn.Parameter(torch.randn(settings.task_tokens, width) * INIT_STD)
        self.generator = self.attention = None
        if settings.sample_tokens:
            down = nn.Linear(encoder_width, settings.generator_width)
            up = nn.Linear(settings.generator_width, settings.sample_tokens * width)
            for layer in down, up:
                nn.init.normal_(layer.weight, std=INIT_STD)
                nn.init.zeros_(layer.bias)
            self.generator = nn.Sequential(down, nn.GELU(), up, nn.Unflatten(1, (-1, width)))
        if settings.fusion == "attention":
            self.attention = nn.MultiheadAttention(
                width, settings.heads, dropout=settings.fusion_dropout, batch_first=True
            )

    def forward(self, contexts: Tensor) -> Tensor:
        """Return the prompt embeddings for a batch. `contexts` holds E(x) for each input."""
        task = self.task.expand(len(contexts), -1, -1)
        sample: Tensor = self.generator(contexts) if self.generator else task[:, :0]
        if self.attention is None:
            gate = sample.sigmoid()
            return (task * gate) if self._fusion == "product" else (task + gate)
        joined = torch.cat([task, sample], dim=1)
        fused: Tensor = self.attention(joined, joined, joined, need_weights=False)[0]
        return fused
