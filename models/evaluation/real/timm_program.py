"""The program that the virtual GPU runs: one batch of each of some timm networks, as timm's own benchmark runs it.

    python timm_program.py eager|compiled '[["resnet50", 224, 1024], ...]'

Each network is given by its name, image size and batch size. Operators that no network uses mark out the batches.
"""

import json
import sys
from importlib import import_module

BOUNDARY = "aten::gcd_"
"""Runs just before each batch and just after it."""
FAILURE = "aten::lcm_"
"""Runs inside a batch that raised an error."""


def run_batches(mode: str, networks: list[tuple[str, int, int]]) -> None:
    """Without gradients, under float16 autocast, in the NCHW layout, and with ``--reparam`` and ``--fast-norm``.

    The published tables do not state those two options of timm's benchmark. Their counts of parameters are those of
    reparameterised networks, and some of their times are too short for the bytes that norms in float32 would move.
    """
    torch = import_module("torch")
    if not torch._C._has_cuda:
        # Beside a CPU build of PyTorch, torchvision cannot load the library that defines these, yet it refers to them.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    timm = import_module("timm")
    import_module("timm.layers").set_fast_norm()
    reparameterize = import_module("timm.utils").reparameterize_model

    marker = torch.empty(1, dtype=torch.uint8, device="cuda")
    for name, image_size, batch in networks:
        network = reparameterize(timm.create_model(name).eval(), inplace=True).cuda()
        if mode == "compiled":
            network = torch.compile(network)
        images = torch.empty(batch, 3, image_size, image_size, device="cuda")
        marker.gcd_(marker)
        try:
            with torch.no_grad(), torch.autocast("cuda", dtype=torch.float16):
                network(images)
        except Exception as error:  # it counts as a wrong forecast, and the other networks are still scored
            print(f"{name} does not run on the virtual GPU: {error}", file=sys.stderr)
            marker.lcm_(marker)
        marker.gcd_(marker)


if __name__ == "__main__":
    run_batches(sys.argv[1], json.loads(sys.argv[2]))
