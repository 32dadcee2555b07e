import os
import sys
from types import SimpleNamespace

import huggingface_hub.hf_api
import pytest

from rkagent_server.cli.client import main
from tests.support.daemon import clean_environment
from tests.support.hub import Hub


@pytest.fixture(scope="session")
def running_hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def hub(running_hub, monkeypatch):
    """The client reads HF_ENDPOINT at its import, so in this process it is told directly."""
    running_hub.reset()
    constants, url = huggingface_hub.constants, running_hub.url
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # or it writes to ~/.cache
    monkeypatch.setattr("rkagent_server.hub.repository.PAUSE_SECONDS", 0)
    return running_hub


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data" / "models"


@pytest.fixture
def rkagent(store, tmp_path, capsys, monkeypatch):
    """Runs a command in this process, on a machine that is no board."""
    monkeypatch.setenv("RKAGENT_MODELS", str(store))
    monkeypatch.setenv("RKAGENT_HOST_ROOT", str(tmp_path / "host"))

    def run(*words, status=0):
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def as_process(running_hub, store, tmp_path):
    """What subprocess needs in order to run `rkagent` against the stand-in."""
    running_hub.reset()
    env = {
        **clean_environment(),
        "HF_ENDPOINT": running_hub.url,
        "HF_HOME": str(tmp_path / "hf"),
        "RKAGENT_MODELS": os.fspath(store),
    }
    command = [sys.executable, "-m", "rkagent_server.cli.client"]
    return lambda *words, **more: {"args": [*command, *words], "env": env | more, "text": True}
