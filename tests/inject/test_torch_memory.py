"""Weighing a training process's tensors, here on the CPU."""

import subprocess
import sys

from perfscope.collectors.live.python_env import INJECT_FOLDER

PROGRAM = """
import runpy, sys, torch
weigh = runpy.run_path(sys.argv[1])["memory_parts_bytes"]
frozen, trained, tied = (torch.nn.Linear(64, 64, bias=False) for _ in range(3))
frozen.requires_grad_(False)
tied.weight = trained.weight
optimizer = torch.optim.SGD(trained.parameters(), momentum=0.9)
tied(trained(frozen(torch.ones(64)))).sum().backward()
optimizer.step()
print(weigh(torch, [optimizer], "cpu"), weigh(torch, [optimizer]))
"""


def test_frozen_weights_count_and_tied_ones_count_once():
    command = [sys.executable, "-c", PROGRAM, INJECT_FOLDER / "torch_memory.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == "{'weights': 32768, 'gradients': 16384, 'optimizer': 16384} {}\n"
