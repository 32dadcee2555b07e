import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def need():
    def skip_without(*programs):
        paths = [shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") for name in programs]
        if None in paths:
            pytest.skip(f"needs {programs[paths.index(None)]}")
        return paths[0]

    return skip_without


class MadeUpMachine:
    """A root folder, and stubs that come first on PATH and record how they were called."""

    def __init__(self, folder):
        self.root = folder / "root"
        self.stubs = folder / "stubs"
        self._log = folder / "calls"
        self.environment = {
            "PATH": f"{self.stubs}:/usr/bin:/bin",
            "RKAGENT_TEST_ROOT": str(self.root),
        }
        self.timeout = 60
        self.root.mkdir()
        self._log.touch()

    def stub(self, name, body=""):
        path = self.stubs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >>"{self._log}"\n{body}\n')
        path.chmod(0o755)

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def run(self, *command, status=0):
        done = subprocess.run(
            command,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=self.timeout,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def calls(self):
        return self._log.read_text().splitlines()

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_symlink() or path.is_file())
        return {str(path.relative_to(self.root)) for path in paths}


@pytest.fixture
def machine(tmp_path):
    return MadeUpMachine(tmp_path)
