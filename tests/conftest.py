import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import Daemon
from tests.support.simulator import DEFAULTS, Simulator

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"NO_SKIPS is set, and this test skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def outside_data():
    """Other people's files, which are not part of this repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the publishers' templates and OpenAI's schemas in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def openai_schema(outside_data):
    from jsonschema import Draft202012Validator

    document = json.loads((outside_data / "openai_replies.schema.json").read_text())
    return lambda name: Draft202012Validator({**document, "$ref": f"#/$defs/{name}"})


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    """Gives a running daemon for these flags, on a simulator with no fault switched on."""
    running = {}

    def get(*flags, abi="1.3"):
        if (abi, flags) not in running:
            simulator = Simulator(tmp_path_factory.mktemp("daemon"), abi)
            running[abi, flags] = Daemon(simulator, "--cache-size", "0", *flags).__enter__()
        daemon = running[abi, flags]
        daemon.sim.configure(**DEFAULTS)
        daemon.wait_idle()
        daemon.sim.says("OK.")
        daemon.sim.forget()
        return daemon

    yield get
    for daemon in running.values():
        daemon.process.terminate()
    for daemon in running.values():
        daemon.__exit__()


@pytest.fixture
def served(shared_daemon):
    return shared_daemon()


@pytest.fixture(params=["1.2", "1.3"])
def served_on_both(shared_daemon, request):
    return shared_daemon(abi=request.param)
