"""PyTorch's private interfaces still behave as the virtual GPU assumes."""

import pytest

from tests.virtual.recorded import Cases, case_names


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases("private_interfaces.py", tmp_path_factory.mktemp("internals"))


@pytest.mark.parametrize("case", case_names("private_interfaces.py"))
def test_private_interface(cases, case):
    assert cases.failures[case] is None, cases.failures[case]
