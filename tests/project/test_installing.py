import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import DEVICE_TOOLS, Daemon, tagged
from tests.support.simulator import Simulator

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_on_a_board_make_run_installs_no_cpu_backend(tmp_path):
    def plan(*variables):
        return output_of("make", "-n", "-C", ROOT, "run", f"VENV={tmp_path}", *variables)

    assert "[cpu]" in plan()
    assert "[cpu]" not in plan("MODEL=my models/x.rkllm")


def test_make_ask_passes_the_sentence_as_text(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/rkagent").write_text('#!/bin/sh\nshift 4\nprintf %s "$1"\n')
    (tmp_path / "bin/rkagent").chmod(0o755)
    (tmp_path / ".base").touch()
    (tmp_path / ".agent").touch()
    sentence = """it's "$5" $(shell echo no) `echo no`; 亮度"""
    assert (
        output_of("make", "-s", "-C", ROOT, "ask", f"VENV={tmp_path}", f"Q={sentence}") == sentence
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_outside_the_checkout_with_the_base_install(tmp_path, source):
    if source == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a clone")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
        [requirement] = tmp_path.glob("rkagent_server-*-py3-none-any.whl")
    output_of(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    output_of(programs / "pip", "install", requirement, cwd=tmp_path)
    assert "--probe" in output_of(programs / "rkagent", "doctor", "--help", cwd=tmp_path)
    languages = tmp_path.glob("venv/lib/*/site-packages/rkagent_server/agent/**/languages/*.toml")
    assert {"en.toml", "zh.toml"} <= {path.name for path in languages}
    with Daemon(Simulator(tmp_path / "board"), command=[programs / "rkagent-server"]) as daemon:
        daemon.sim.says(tagged("go_home"))
        assert daemon.calls(tools=DEVICE_TOOLS) == [("go_home", {})]
