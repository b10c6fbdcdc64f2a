"""The virtual GPU's estimate of torch.compile's kernels, against Inductor's own scheduler.

One GPT block runs forward and backward, in float32. Inductor schedules it for the CPU, which needs no GPU; nothing is
built or run. The figures are for fused kernels alone, since products and attention are library calls in both.
Target: bytes within 15%.
"""

import os
import sys

BATCH, LENGTH, WIDTH, HEADS = 8, 1024, 768, 12


def train_block(device):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

        def forward(self, x):
            parts = self.qkv(self.first_norm(x)).split(WIDTH, dim=2)
            heads = [part.view(BATCH, LENGTH, HEADS, -1).transpose(1, 2) for part in parts]
            mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.projection(mixed.transpose(1, 2).contiguous().view(x.shape))
            return x + self.mlp(self.second_norm(x))

    x = torch.empty(BATCH, LENGTH, WIDTH, device=device, requires_grad=True)
    torch.compile(Block().to(device))(x).backward(torch.empty_like(x))


def inductor_kernels():
    """The bytes of each fused kernel."""
    import torch
    from torch._inductor import config, graph, scheduler

    moved = []

    def count(lowering):
        lowering.init_wrapper_code()
        lowering._update_scheduler()
        library = (scheduler.ExternKernelSchedulerNode, scheduler.NopKernelSchedulerNode)
        moved.extend(n.get_read_write_buffers_sizes() for n in lowering.scheduler.nodes if not isinstance(n, library))
        results = [node.meta["val"] if hasattr(node, "meta") else node for node in lowering.graph.output_node().args[0]]
        layouts = [None if each is None else (each.shape, each.stride(), each.dtype) for each in results]

        class Module:
            key, __file__, __name__ = "unbuilt", __file__, "unbuilt"

            def call(_):
                return [each and torch.empty_strided(*each[:2], dtype=each[2]) for each in layouts]

        lowering.cache_key, lowering.cache_path, lowering.cache_linemap = "unbuilt", __file__, []
        return Module

    config.force_disable_caches = True
    config.cpp.vec_isa_ok = False
    graph.GraphLowering.compile_to_module = count
    train_block("cpu")
    return moved


def estimated_kernels():
    from perfscope.collectors.live.tracer import CommandLine
    from perfscope.core.catalogue import find_gpu
    from perfscope.workflows.profiling.virtual import profile_virtual

    program = CommandLine([sys.executable, __file__, "cuda"], dict(os.environ))
    operators = profile_virtual(program, find_gpu("h100"), stdout_to_stderr=True).operators
    return operators.dram_bytes[operators.name.str.startswith("compiled::")].tolist()


def main():
    ours, theirs = estimated_kernels(), inductor_kernels()
    for name, moved in (("estimate", ours), ("Inductor", theirs)):
        print(f"{name}: {len(moved)} fused kernels, {sum(moved) / 1e6:,.0f} MB")
    return abs(sum(ours) / sum(theirs) - 1) > 0.15


if __name__ == "__main__":
    sys.exit(train_block("cuda") if sys.argv[1:] == ["cuda"] else main())
