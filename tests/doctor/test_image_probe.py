import json
import subprocess
import sys

import pytest

from tests.support.daemon import clean_environment
from tests.support.encoder import SeeingSimulator

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("abi", "faults", "status", "words"),
    [
        ("1.2", {}, "pass", "64 by 48 pixels and 6 tokens"),
        ("1.3", {}, "warning", "answered from the first"),
        ("1.3", {"names_colour": False}, "failure", "Shown a red square, the model said 'OK."),
        ("1.3", {"encoder_fails": "run"}, "failure", "rknn_run returned -1"),
    ],
)
def test_the_probe_shows_a_red_square_and_then_a_blue_one(tmp_path, abi, faults, status, words):
    sim = SeeingSimulator(tmp_path, abi)
    sim.configure(**faults)
    command = [sys.executable, "-c", "from rkagent_server.cli.client import main; main()", "doctor"]
    flags = ["--model", sim.model, "--library", sim.library, "--host-root", tmp_path, "--port", "0"]
    done = subprocess.run(
        [*command, *flags, "--json", "--probe", "images"],
        env=clean_environment() | sim.env,
        capture_output=True,
    )
    [finding] = json.loads(done.stdout)["probe"]
    assert finding["status"] == status
    assert words in finding["detail"]
