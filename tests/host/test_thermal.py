import pytest

from rkagent_server.host.thermal import read_temperature


@pytest.mark.parametrize(
    ("zones", "celsius"),
    [
        ({"soc-thermal": "70000", "npu-thermal": "61500", "gpu-thermal": "90000"}, 61.5),
        ({"battery": "30000", "soc-thermal": "48076"}, 48.076),
        ({"npu-thermal": "-273000", "soc-thermal": "50000"}, 50),
        ({"npu-thermal": "", "soc-thermal": "50000"}, 50),
        ({"npu-thermal": None, "soc-thermal": "0"}, 0),
        ({"npu_thermal": "-12000"}, -12),
        ({"acpitz": "27800"}, None),
        ({}, None),
    ],
)
def test_the_npu_is_preferred_and_broken_sensors_are_passed_over(tmp_path, zones, celsius):
    for number, (name, millidegrees) in enumerate(zones.items()):
        zone = tmp_path / f"sys/class/thermal/thermal_zone{number}"
        zone.mkdir(parents=True)
        (zone / "type").write_text(name + "\n")
        if millidegrees is not None:
            (zone / "temp").write_text(millidegrees + "\n")
    assert read_temperature(tmp_path) == celsius
