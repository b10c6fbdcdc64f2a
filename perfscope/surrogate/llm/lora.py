"""Fine-tuning, with the Brier score over the bins' letters as the loss."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from perfscope.surrogate.llm.bins import LETTERS
from perfscope.surrogate.llm.network import LoadedTransformer, Tokens

BATCH = 8
Example = tuple[Tokens, int]
"""A prompt, and the bin that was measured."""


def fit(
    network: LoadedTransformer, tasks: Sequence[Sequence[Example]], steps: int, rate: float, seed: int
) -> Iterator[float]:
    """Gives the network an adapter and trains it, yielding each step's loss."""
    weights = network.new_adapter(seed)
    optimiser = torch.optim.AdamW(weights, lr=rate, betas=(0.9, 0.98), weight_decay=0.0, foreach=True)
    warm_up = max(steps // 10, 1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / warm_up, 1 - step / steps))
    for _, batch in zip(range(steps), _batches(tasks, seed), strict=False):
        truth = torch.eye(len(LETTERS))[[measured for _, measured in batch]]
        total = 0.0
        for part, chances in network.passes([tokens for tokens, _ in batch]):
            loss = (chances - truth[part].to(chances.device)).square().sum() / len(batch)
            torch.autograd.backward(loss)
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        yield total


def _batches(tasks: Sequence[Sequence[Example]], seed: int) -> Iterator[list[Example]]:
    """Each is from one task, so that its prompts start alike."""
    random = np.random.default_rng(seed)
    while True:
        shuffled = [[task[place] for place in random.permutation(len(task))] for task in tasks]
        batches = [task[start : start + BATCH] for task in shuffled for start in range(0, len(task), BATCH)]
        yield from (batches[place] for place in random.permutation(len(batches)))
