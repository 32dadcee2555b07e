import pytest

from scripts import switch_soak
from scripts.soak import faults_in, soak


@pytest.mark.slow
@pytest.mark.parametrize("abi", ["1.2", "1.3"])
def test_a_short_soak_leaves_no_trace(abi):
    report = soak(1500, 16, abi)
    assert faults_in(report) == []
    assert report["outcomes"]["answered"] > 500 and report["outcomes"]["run_failed"] > 0
    assert report["aborted"] > 0


@pytest.mark.slow
def test_switches_and_crashes_cross_no_reply_and_leave_no_process():
    report = switch_soak.soak(30, 8)
    assert switch_soak.faults_in(report) == []
    assert report["switches"] >= 30 and report["crashes"] == 8
    assert report["outcomes"]["answered"] > 100 and report["outcomes"]["left"] > 0
