import json
import os
import subprocess
import sys

import pytest

from tests.support.simulator import Simulator

GIGABYTE_IN_KB = 1 << 20
COUNTING = " ".join(f"{number}," for number in range(21, 50))


class Board:
    """The /sys, /proc and /dev of a healthy RK3576, for a test to spoil."""

    def __init__(self, root):
        self.root = root
        self.write("proc/device-tree/compatible", "rockchip,rk3576-evb1-v10\0rockchip,rk3576\0")
        self.write("sys/module/rknpu/version", "0.9.8\n")
        self.write("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance\n")
        self.write("sys/devices/system/cpu/cpufreq/policy4/scaling_governor", "performance\n")
        self.write("sys/class/devfreq/27700000.npu/governor", "rknpu_ondemand\n")
        self.write("sys/class/thermal/thermal_zone0/type", "npu-thermal\n")
        self.write("sys/class/thermal/thermal_zone0/temp", "45000\n")
        self.memory(total=8, available=7)
        for node, driver in (
            ("card0", "rockchip-drm"),
            ("card1", "RKNPU"),
            ("renderD129", "RKNPU"),
        ):
            device = root / "sys/class/drm" / node / "device"
            device.mkdir(parents=True)
            (device / "driver").symlink_to(f"../../../bus/platform/drivers/{driver}")
            self.write(f"dev/dri/{node}", "").chmod(0o666)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def memory(self, total, available):
        lines = {"MemTotal": total, "MemFree": 0.01, "MemAvailable": available}
        text = "".join(f"{key}: {size * GIGABYTE_IN_KB:.0f} kB\n" for key, size in lines.items())
        self.write("proc/meminfo", text)


class Doctor:
    """The real command, aimed at a made-up board and a simulated runtime."""

    # As in the Android bundle, no second Python can be started.
    PROGRAM = (
        "import sys; sys.executable = ''; from rkagent_server.cli.client import main; "
        "sys.exit(main())"
    )

    def __init__(self, board, simulator):
        self.board = board
        self.simulator = simulator
        self.scratch = board.root / "tmp"
        self.scratch.mkdir()
        self.flags = {"model": simulator.model, "library": simulator.library, "port": 0}

    def start(self, *arguments, **variables):
        flags = [f"--{key}={value}" for key, value in self.flags.items()]
        command = [sys.executable, "-c", self.PROGRAM, "doctor", f"--host-root={self.board.root}"]
        variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        return subprocess.Popen(
            [*command, *flags, *arguments],
            env={**self.simulator.env, "TMPDIR": str(self.scratch), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        with self.start(*arguments, **variables) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def findings(self, *arguments, section="checks"):
        done = self.run("--json", *arguments)
        assert done.stderr == ""
        self.report = json.loads(done.stdout)
        everything = self.report["checks"] + self.report["probe"]
        failed = any(finding["status"] == "failure" for finding in everything)
        assert (done.returncode, self.report["ok"]) == (int(failed), not failed)
        return {finding["name"]: finding for finding in self.report[section]}

    def probe(self, *arguments):
        return self.findings("--probe", *arguments, section="probe")


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path / "board")


@pytest.fixture
def simulator(tmp_path, request):
    simulator = Simulator(tmp_path / "models", getattr(request, "param", "1.3"))
    simulator.says(COUNTING)
    return simulator


@pytest.fixture
def doctor(board, simulator):
    return Doctor(board, simulator)
