import socket

import pytest

from perfscope.surrogate.llm.address import KEY_VARIABLES
from tests.llm.mock_endpoint import MockEndpoint, oracle
from tests.llm.small_models import write_miniature


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def serve():
    """Starts a mock endpoint from a script."""
    started = []

    def start(script=oracle):
        started.append(MockEndpoint(script))
        return started[-1]

    yield start
    for endpoint in started:
        endpoint.close()


@pytest.fixture
def absent_url():
    """A port that is ours for the whole test, and on which nothing listens."""
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{ours.getsockname()[1]}/v1"


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return write_miniature(tmp_path_factory.mktemp("model"))
