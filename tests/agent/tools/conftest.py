import pytest

from rkagent_server.agent.tools.descendants import owning_the_process


@pytest.fixture(autouse=True)
def as_in_a_command():
    """Tools run here as `rkagent` runs them. tests/agent/test_api.py has them inside an app."""
    with owning_the_process():
        yield
