"""The sizes of a training process's weights, gradients and optimiser state."""

from __future__ import annotations

import gc
from collections import Counter
from typing import Any, Iterable


def memory_parts_bytes(torch: Any, optimizers: Iterable[Any], device_type: str = "cuda") -> dict[str, int]:
    """On the device with the most weights, just after a step. Empty where tensors are sharded or wrapped."""
    kinds = (torch.nn.Parameter, *torch.nn.Parameter.__subclasses__())
    # Frozen weights are in no optimiser, but every instance refers to its class.
    weights = [found for found in gc.get_referrers(*kinds) if type(found) in kinds]
    trained, state = [], []
    for optimizer in optimizers:
        trained += [weight for group in optimizer.param_groups for weight in group["params"]]
        state += [value for own in optimizer.state.values() for value in own.values() if torch.is_tensor(value)]
    if not trained or any(type(weight) not in (torch.Tensor, *kinds) for weight in trained):
        return {}
    parts = {
        "weights": weights + trained,
        "gradients": [weight.grad for weight in trained if weight.grad is not None],
        "optimizer": state,
    }
    sizes = {part: _bytes_by_device(tensors, device_type) for part, tensors in parts.items()}
    if not sizes["weights"]:
        return {}
    if not sizes["gradients"]:  # the optimiser has freed them already
        del sizes["gradients"]
    ((fullest, _),) = sizes["weights"].most_common(1)
    return {part: by_device[fullest] for part, by_device in sizes.items()}


def _bytes_by_device(tensors: list[Any], device_type: str) -> Counter[Any]:
    """Tied weights, and views of one buffer, count once."""
    storages = (tensor.untyped_storage() for tensor in tensors if tensor.device.type == device_type)
    distinct = {(storage.device, storage.data_ptr()): storage.nbytes() for storage in storages}
    sizes: Counter[Any] = Counter()
    for (device, _), size in distinct.items():
        sizes[device] += size
    return sizes
