"""Clears its output folder before its first CUDA call, as many training scripts do."""

import shutil
from pathlib import Path

import torch

shutil.rmtree("out", ignore_errors=True)
Path("out").mkdir(exist_ok=True)
model = torch.nn.Linear(8, 8).cuda()
torch.save(model.state_dict(), "out/best.pt")
