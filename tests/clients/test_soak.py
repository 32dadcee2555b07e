import pytest

from scripts.soak import faults_in, soak


@pytest.mark.slow
@pytest.mark.parametrize("abi", ["1.2", "1.3"])
def test_a_short_soak_leaves_no_trace(abi):
    report = soak(1500, 16, abi)
    assert faults_in(report) == []
    assert report["outcomes"]["answered"] > 500 and report["outcomes"]["run_failed"] > 0
    assert report["aborted"] > 0
