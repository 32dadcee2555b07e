import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rkagent_server.cpu.backend import CpuBackend
from rkagent_server.cpu.sources import model_cache as cache_folder
from rkagent_server.cpu.sources import resolve
from rkagent_server.values.errors import LoadError

COMMIT = "c0ffee" * 6 + "0000"


class HubHandler(BaseHTTPRequestHandler):
    """Serves each folder under `server.root` as the repository acme/FOLDER."""

    def do_GET(self):
        self.server.requests.append(self.path)
        parts = self.path.split("?")[0].strip("/").split("/")
        if "acme" not in parts:
            return self.reply(404, b"", {})
        _, name, *rest = parts[2:] if parts[0] == "api" else parts
        repo = self.server.root / name
        if not repo.is_dir():
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if parts[0] != "api":
            if not (repo / rest[-1]).exists():
                return self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
            data = (repo / rest[-1]).read_bytes()
            return self.reply(200, data, {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
        files = [
            {
                "type": "file",
                "path": path.name,
                "rfilename": path.name,
                "size": path.stat().st_size,
                "oid": hashlib.sha1(path.read_bytes()).hexdigest(),
            }
            for path in repo.iterdir()
        ]
        info = {"id": f"acme/{name}", "sha": COMMIT, "siblings": files}
        return self.reply(200, json.dumps(files if "tree" in rest else info).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def tiny():
    pytest.importorskip("llama_cpp", reason="needs the cpu extra")
    from tests.cpu import tiny

    return tiny


@pytest.fixture
def hub(tmp_path, model_cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.root, server.requests = tmp_path / "hub", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def load_from(hub, *models):
    """Return each model's name or error. In a new process, as HF_ENDPOINT is read on import."""
    script = """
import sys
from rkagent_server.cpu.backend import CpuBackend, LoadError
for model in sys.argv[1:]:
    try:
        print(CpuBackend(model, context=64, threads=1).load().name)
    except LoadError as error:
        print(error)
"""
    environment = {
        key: value
        for key, value in os.environ.items()
        if not key.upper().startswith(("HF_", "HUGGING")) and not key.upper().endswith("_PROXY")
    }
    environment["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
    environment["HF_HOME"] = str(hub.root.parent / "downloads")
    run = subprocess.run(
        [sys.executable, "-c", script, *models], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def test_models_come_from_the_mirror_once_and_then_need_no_hub(tiny, hub):
    folder = tiny.write_checkpoint(hub.root / "tiny", shards=2)
    (folder / "pytorch_model.bin").write_text("the same weights again")
    (hub.root / "tiny-GGUF").mkdir()
    shutil.copy(resolve(str(folder)).path, hub.root / "tiny-GGUF" / "tiny-q8_0.gguf")
    models = ("hf:acme/tiny", "hf:acme/tiny-GGUF/tiny-q8_0.gguf")

    assert load_from(hub, *models) == ["tiny", "tiny-q8_0"]
    assert not any("pytorch_model" in path for path in hub.requests)

    hub.requests.clear()
    shutil.rmtree(hub.root.parent / "downloads" / "hub" / "models--acme--tiny")
    assert load_from(hub, *models) == ["tiny", "tiny-q8_0"]
    assert hub.requests == []


def test_a_repository_that_cannot_be_served_is_explained_before_its_weights_come(tiny, hub):
    tiny.write_checkpoint(hub.root / "gemma", tiny.make_config("gemma3"))
    (hub.root / "GGUF").mkdir()
    (hub.root / "GGUF" / "q4.gguf").write_text("GGUF")
    names = ("gemma", "GGUF", "GGUF/q5.gguf", "nothing")

    family, no_file, wrong_file, no_repo = load_from(hub, *(f"hf:acme/{name}" for name in names))

    assert "model_type is gemma3" in family
    assert "hf:acme/GGUF/FILE.gguf: q4.gguf" in no_file
    assert "Cannot fetch hf:acme/GGUF/q5.gguf from http://127.0.0.1" in wrong_file
    assert "no such repository" in no_repo
    assert not any("safetensors" in path for path in hub.requests)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("hf:", "neither hf:OWNER/REPO"),
        ("hf:acme/tiny/model.safetensors", "neither hf:OWNER/REPO"),
        ("missing.gguf", "missing.gguf does not exist"),
        ("page.gguf", "not a GGUF file"),
        ("model.safetensors", "Name its folder"),
        (".", "Name one of its files instead: page.gguf"),
    ],
)
def test_a_bad_model_name_is_explained(tmp_path, monkeypatch, model, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(LoadError, match=cause):
        resolve(model)


@pytest.mark.parametrize("variable", ["", "relative"])
def test_the_cache_is_under_home_unless_xdg_names_a_full_path(tmp_path, monkeypatch, variable):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", variable)
    assert cache_folder() == tmp_path / ".cache" / "rkagent" / "models"


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(LoadError, match=r"\[cpu\]"):
        CpuBackend("model.gguf", context=64).load()


def test_the_constructor_imports_nothing_heavy():
    script = (
        "import sys; from rkagent_server.cpu.backend import CpuBackend;"
        "CpuBackend('model.gguf', context=64); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"llama_cpp", "numpy", "gguf", "huggingface_hub"} & set(modules)
