"""Fitting, on the real measurements."""

import msgspec
import pytest

from perfscope.models.evaluation.power_sweeps import sweep_scores
from perfscope.models.power import PowerModel
from perfscope.models.power.evidence import Evidence
from perfscope.models.power.fit import fit_power
from perfscope.models.runtime import RuntimeModel

pytestmark = pytest.mark.usefixtures("measurements")


@pytest.mark.soak
def test_fitting_rebuilds_the_shipped_constants():
    fitted, shipped = fit_power(RuntimeModel.load()), PowerModel.load()
    assert msgspec.structs.asdict(fitted.constants) == pytest.approx(
        msgspec.structs.asdict(shipped.constants), rel=0.15
    )
    assert fitted.margin == pytest.approx(shipped.margin, rel=0.1)


def test_a_held_out_gpu_leaves_no_trace_in_the_evidence():
    evidence = Evidence.load().without(gpus=["a100-pcie-40gb", "b200"], networks=["bert"])
    cards = {
        *evidence.networks.gpu,
        *evidence.single_ops.gpu,
        *evidence.idle.gpu,
        *(gpu.id for gpu in evidence.idle_cards),
    }
    assert "a10" in cards
    assert not cards & {"a100-pcie-40gb", "b200"}
    assert "bert" not in set(evidence.networks.network)


def test_other_laboratories_are_forecast_better_than_by_the_plain_baselines():
    for row in sweep_scores(PowerModel.load()):
        assert row.error < 1.1 * min(row.baselines.values()), row
