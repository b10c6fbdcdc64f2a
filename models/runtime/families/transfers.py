"""Copies, and collectives among the GPUs of one machine."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Collective, Copy
from perfscope.models.runtime.cards import Cards
from perfscope.models.runtime.families.links import on_fabric, peer_bytes_per_s
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, cached_share, stream_s
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column

_STAGING_BYTES = 2**20
"""The driver's pinned buffer. A pageable copy that fits in it shows on the GPU as a pinned one."""
_PCIE4_BYTES_PER_S = 31.5e9
_DEVICE_RANGE, _PINNED_RANGE, _PAGEABLE_RANGE = (0.7, 1.5), (0.8, 2.4), (0.45, 2.6)
"""Judgements. A card may sit in a slot that is a generation older than itself, and hosts' memories differ widely."""


class CopyFamily:
    """A pinned copy runs at the link's rate, and a pageable one as fast as a host thread can fill the pinned buffer."""

    name = "copy"
    kinds = (Copy,)
    sizes = ("bytes",)
    unmeasured_range = (0.6, 2.4)
    priors = STREAMING_PRIORS | {
        "launch_s": Prior(1.5e-6),
        "pcie_share": Prior(0.78, 0.2),
        # For a host with PCIe 4. One with PCIe 3 reached 4.3 GB/s in a trace of AlexNet on an A100.
        "staging_bytes_per_s": Prior(7e9),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return np.ones(len(measurements), bool)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        moved, on_device = column(ops, "dram_bytes"), (ops.direction == "device").to_numpy()
        device_s = stream_s(moved, cached_share(moved, cards, constants), cards, constants)

        crossing_bytes = np.where(on_device, 0, moved)
        staged_bytes = column(ops, "pageable") * np.maximum(crossing_bytes - _STAGING_BYTES, 0)
        link_bytes_per_s = cards.pcie_bytes_per_s * constants["pcie_share"]
        # The link's generation stands in for the host's age. Memory has gained more slowly than links.
        host_bytes_per_s = constants["staging_bytes_per_s"] * np.sqrt(cards.pcie_bytes_per_s / _PCIE4_BYTES_PER_S)
        link_s = (crossing_bytes - staged_bytes) / link_bytes_per_s
        link_s += staged_bytes / np.minimum(host_bytes_per_s, link_bytes_per_s)

        launch_s = np.full(len(ops), constants["launch_s"])
        is_staged = staged_bytes > 0
        low, high = (
            np.select([on_device, is_staged], [device, pageable], pinned)
            for device, pageable, pinned in zip(_DEVICE_RANGE, _PAGEABLE_RANGE, _PINNED_RANGE, strict=True)
        )
        return Physics(
            time_s=launch_s + np.maximum(device_s, link_s),
            launch_s=launch_s,
            features=lambda: {"on_device": on_device * 1.0, "l2_fill": np.log(moved / cards.l2_bytes)},
            link_s=link_s,
            least_s=crossing_bytes / cards.pcie_bytes_per_s,
            unmeasured_range=(low, high),
        )


class CollectiveFamily:
    """A ring: each step pays a latency and passes on one GPU's part of the tensor."""

    name = "collective"
    kinds = (Collective,)
    sizes = ("elements", "gpus")
    unmeasured_range = (0.5, 3.0)
    priors = {  # noqa: RUF012
        "launch_s": Prior(6e-6),
        "step_s": Prior(1.2e-6),
        "fabric_share": Prior(0.7, 0.2),
        "pcie_share": Prior(0.6, 0.3),
        "pcie_contention": Prior(0.5),
        "handshake_s": Prior(20e-6),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return np.ones(len(measurements), bool)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        gpus, size = column(ops, "gpus"), column(ops, "elements") * cards.element_bytes
        reduces, exchanges = ((ops.kind == kind).to_numpy() for kind in ("all_reduce", "all_to_all"))
        steps, fabric = (1 + reduces) * (gpus - 1), on_fabric(cards)
        # Past two cards, PCIe traffic shares switches and crosses between the CPUs.
        shared_pcie = constants["pcie_share"] * (2 / np.minimum(gpus, 8)) ** constants["pcie_contention"]
        rate = peer_bytes_per_s(cards, gpus) * np.where(fabric, constants["fabric_share"], shared_pcie)
        link_s = steps * size / gpus / rate
        # Small messages carry a flag in every word, which halves the rate. Large ones pay for a handshake instead.
        protocol_s = link_s * constants["handshake_s"] / (link_s + constants["handshake_s"])
        launch_s = constants["launch_s"] + constants["step_s"] * np.where(exchanges, np.log2(gpus), steps)
        return Physics(
            time_s=launch_s + link_s + protocol_s,
            launch_s=launch_s,
            features=lambda: {
                "gpus": np.log(gpus),
                "all_reduce": reduces * 1.0,
                "all_to_all": exchanges * 1.0,
                "fabric": fabric * 1.0,
                "transfer": np.log(link_s / launch_s),
            },
            link_s=link_s,
            # A switch that adds as it forwards lets an all-reduce send each element only once.
            least_s=(gpus - 1) * size / gpus / peer_bytes_per_s(cards, gpus),
        )
