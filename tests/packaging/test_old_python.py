"""The installer and make, for real, where the only Python is 3.10, as on Ubuntu 22.04."""

import os
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, clean_environment
from tests.support.simulator import Simulator

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).resolve().parents[2]


@pytest.fixture
def jammy(machine):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob("versions/3.10.*/bin/python3.10"), *Path("/usr/bin").glob("python3.10")]
    if not found:
        pytest.skip("needs Python 3.10, from pyenv or in /usr/bin")
    for name in ("systemctl", "udevadm", "groupadd", "getent"):
        machine.stub(name)
    (machine.root / "run/systemd/system").mkdir(parents=True)
    (machine.root / "usr/bin").mkdir(parents=True)
    for folder in (machine.root / "usr/bin", machine.stubs):
        (folder / "python3").symlink_to(found[0])
    # The downloads need this machine's proxies and certificates.
    machine.environment = clean_environment() | machine.environment
    machine.environment.pop("PYTHONPATH", None)
    machine.timeout = 900
    return machine


def answers(command, sim):
    with Daemon(None, env=sim.env | {"PYTHONPATH": ""}, command=command) as daemon:
        return daemon.message()["content"] == "OK."


def test_the_installer_brings_a_python_that_the_sandbox_can_read_and_removes_it(jammy, tmp_path):
    sim, before = Simulator(tmp_path / "download"), jammy.files()
    install = [PROJECT / "packaging/systemd/install.sh", "--model", sim.model]
    assert "Python 3.10" in jammy.run(*install, "--library", sim.library)
    jammy.run(*install)  # an upgrade

    venv = jammy.root / "opt/rkagent/venv"
    assert (venv / "bin/python").resolve().is_relative_to(venv)
    modes = {path: path.stat().st_mode for path in venv.rglob("*") if not path.is_symlink()}
    assert [path for path, mode in modes.items() if mode & 0o006 != 0o004] == []
    settings = tomllib.loads((jammy.root / "etc/rkagent/server.toml").read_text())
    flags = [f"--{name}={jammy.root}{settings[name]}" for name in ("model", "library")]
    assert answers([venv / "bin/rkagent-server", *flags], sim)

    jammy.run(jammy.root / "opt/rkagent/uninstall.sh", "--purge")
    assert jammy.files() == before


def test_make_run_serves_even_from_a_venv_that_the_old_python_made(jammy, tmp_path, need):
    sim, venv = Simulator(tmp_path / "download"), tmp_path / "venv"
    subprocess.run([jammy.stubs / "python3", "-m", "venv", "--without-pip", venv], check=True)
    make = [need("make"), "-C", PROJECT, "run", f"VENV={venv}", f"MODEL={sim.model}"]
    assert "usage: rkagent-server" in jammy.run(*make, "FLAGS=--help")
    assert answers(
        [venv / "bin/rkagent-server", "--model", sim.model, "--library", sim.library], sim
    )


def test_the_how_to_installs_from_a_fresh_clone(jammy, tmp_path):
    jammy.stub("sudo")
    for name in ("src", "packaging"):
        shutil.copytree(PROJECT / name, tmp_path / "clone" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, tmp_path / "clone")
    page = (PROJECT / "docs/how-to/first-answer.md").read_text()
    install = page.partition("```sh\n")[2].partition("```")[0]
    script = f'cd "$0"\n{install}rkagent ask --help'
    assert "usage: rkagent ask" in jammy.run("sh", "-ec", script, tmp_path / "clone")


def test_a_download_that_differs_from_its_pin_or_fails_is_refused(jammy, tmp_path):
    scripts = shutil.copytree(PROJECT / "packaging/python", tmp_path / "scripts")
    rows = [line.split() for line in (scripts / "packages.txt").read_text().splitlines()]
    wrong = [f"{row[0]} {'0' * 64} {row[2]}\n" for row in rows if "/bzip2-" in row[2]]
    (scripts / "packages.txt").write_text("".join(wrong))
    make_venv = [scripts / "make_venv.sh", tmp_path / "venv"]
    assert "hash mismatch" in jammy.run(*make_venv, status=1)
    with socket.socket() as mirror:  # it never listens
        mirror.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{mirror.getsockname()[1]}/conda-forge"
        jammy.environment["CONDA_FORGE"] = address
        printed = jammy.run(*make_venv, status=1)
    assert address in printed and "could not fetch Python" in printed
    assert {path.name for path in (tmp_path / "venv").iterdir()} <= {"cpython"}
