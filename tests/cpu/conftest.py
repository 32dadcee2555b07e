import pytest

from rkagent_server.cpu.backend import CpuBackend


@pytest.fixture
def model_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "rkagent" / "models"


@pytest.fixture
def load(model_cache):
    """Load a model, and return its backend and its ModelInfo."""
    backends = []

    def load(model, context=256):
        backends.append(CpuBackend(str(model), context=context, threads=1))
        return backends[-1], backends[-1].load()

    yield load
    for backend in backends:
        backend.close()
