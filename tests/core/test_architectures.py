"""The traits that follow from a card's architecture and class."""

import pytest

from perfscope.core import architectures
from perfscope.core.architectures import architecture_of, card_class
from perfscope.core.catalogue import catalogue, find_gpu, find_gpus
from perfscope.datasets import splits

FIGURES = {"bw_gbs": 1000, "fp32_tflops": 50, "sm_count": 100, "boost_mhz": 2000}


def own(**keys):
    (gpu,) = find_gpus(keys)
    return gpu


def test_every_card_of_the_catalogue_has_a_listed_architecture_that_agrees_with_it():
    for gpu in catalogue():
        architecture = architecture_of(gpu)
        assert card_class(gpu), gpu.id
        assert architecture in (*architectures.NVIDIA, *architectures.AMD.values()), gpu.id
        if not architectures.is_amd(gpu):
            assert architecture.threads_per_sm == gpu.max_threads_per_sm, gpu.id
            assert architecture.shared_kib_per_sm << 10 == gpu.shared_bytes_per_sm, gpu.id


@pytest.mark.parametrize(
    ("name", "expected", "has_ecc", "ecc_is_on"),
    [
        ("rtx-4060", "gaming", False, False),
        ("gtx-1650", "gaming", False, False),
        ("titan-rtx", "gaming", False, False),
        ("quadro-p4000", "workstation", True, False),
        ("rtx-6000-ada", "workstation", True, False),
        ("l4", "server", True, True),
        ("rtx-pro-6000-server", "server", False, False),
        ("mi300x", "server", False, False),
    ],
)
def test_classes_and_error_correction(name, expected, has_ecc, ecc_is_on):
    gpu = find_gpu(name)
    assert card_class(gpu) == expected
    assert (architectures.has_in_band_ecc(gpu), architectures.ships_with_in_band_ecc_on(gpu)) == (has_ecc, ecc_is_on)


def test_the_class_of_a_users_card_needs_evidence():
    assert card_class(own(like="rtx-4090", name="mine")) == "gaming"
    assert architectures.ships_with_in_band_ecc_on(own(like="a10", name="NVIDIA A16"))
    assert card_class(own(like="rtx-a6000", name="mine")) is None


def test_a_future_compute_capability_is_like_the_last_but_has_no_known_chip():
    future = architecture_of(own(**FIGURES, compute_capability=13.0))
    assert (future.capability, future.blocks_per_sm, future.ncu_chip) == (13.0, 24, None)


@pytest.mark.parametrize(
    ("peaks", "capability"),
    [({}, 7.0), ({"bf16_tc_tflops": 400}, 8.0), ({"fp16_tc_tflops": 800}, 9.0), ({"fp4_tc_tflops": 4000}, 10.0)],
)
def test_a_card_that_states_no_architecture_is_placed_by_its_peaks(peaks, capability):
    architecture = architecture_of(own(**FIGURES, **peaks))
    assert (architecture.name, architecture.capability) == ("unknown", capability)


def test_a_whole_architecture_can_be_held_out():
    assert splits.gpus_of_architecture("Blackwell") == ("b200", "b300", "gb200", "gb300")
    with pytest.raises(ValueError, match="hopper"):
        splits.gpus_of_architecture("hopper")
