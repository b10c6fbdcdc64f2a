"""Copies, and collectives among the GPUs of one machine."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Collective, Copy
from perfscope.models.runtime.cards import Cards
from perfscope.models.runtime.families.links import on_fabric, peer_bytes_per_s
from perfscope.models.runtime.families.streaming import STREAMING_PRIORS, cached_share, stream_s
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column


class CopyFamily:
    """Host copies are from pinned memory."""

    name = "copy"
    kinds = (Copy,)
    sizes = ("bytes",)
    unmeasured_range = (0.6, 2.4)
    priors = STREAMING_PRIORS | {"launch_s": Prior(1.5e-6), "pcie_share": Prior(0.78, 0.2)}

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return np.ones(len(measurements), bool)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        moved, on_device = column(ops, "dram_bytes"), (ops.direction == "device").to_numpy()
        device_s = stream_s(moved, cached_share(moved, cards, constants), cards, constants)
        link_s = np.where(on_device, 0, moved / (cards.pcie_bytes_per_s * constants["pcie_share"]))
        launch_s = np.full(len(ops), constants["launch_s"])
        return Physics(
            time_s=launch_s + np.maximum(device_s, link_s),
            launch_s=launch_s,
            features=lambda: {"on_device": on_device * 1.0, "l2_fill": np.log(moved / cards.l2_bytes)},
            link_s=link_s,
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
        )
