import pytest

from perfscope.core.ops import KINDS
from perfscope.views.op_forms import json_forms
from tests.support import perfscope


@pytest.mark.parametrize("name", KINDS)
def test_the_fields_that_agents_are_told_are_those_of_the_json_form(name):
    (fields,) = [form.partition(": ")[2] for form in json_forms() if name in form.partition(": ")[0].split(", ")]
    assert set(KINDS[name].example) <= set(fields.replace("?", "").split(", "))


def test_the_help_lists_every_kind_of_op():
    words = perfscope("predict", "--help").stdout.partition("Ops and their sizes")[2].replace("|", " ").split()
    assert set(KINDS) <= set(words)
