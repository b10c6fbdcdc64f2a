import pytest

from perfscope.models.evaluation import attention, operators

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("measurements")]


def test_attention_beats_the_derated_roofline_by_half_in_every_split():
    scores = attention.suite(quick=True)
    assert len(scores) == 6
    for row in scores:
        assert row.error < row.baselines["derated roofline"] / 2, row


def test_the_other_operators_beat_the_derated_roofline():
    scores = operators.suite(quick=True)
    assert len({row.subject for row in scores}) == 6
    for row in scores:
        assert row.error < row.baselines["derated roofline"], row
