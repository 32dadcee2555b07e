import socket
import subprocess
import sys

import pytest

from rkagent_server.app import Daemon
from rkagent_server.settings import load_settings
from tests.support.daemon import DATA, clean_environment


def test_overrides_beat_flags_beat_variables_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "low").write_text("port = 1\ncontext = 100\nmax-queue = 1\nmax_tokens = 1\n")
    (tmp_path / "high").write_text("port = 4\r\n", "utf-16")
    for name, value in {"PORT": "2", "CONTEXT": "200", "MAX_QUEUE": "2"}.items():
        monkeypatch.setenv(f"RKAGENT_{name}", value)
    files = ["--config", str(tmp_path / "low"), "--overrides", str(tmp_path / "high")]
    settings = load_settings([*files, "--port", "3", "--context", "300"])
    assert (settings.port, settings.context, settings.max_queue, settings.max_tokens) == (
        4,
        300,
        2,
        1,
    )


def test_lists_and_pairs_come_from_flags_and_variables(monkeypatch):
    monkeypatch.setenv("RKAGENT_CORS_ORIGIN", "http://a, http://b")
    settings = load_settings(["--alias", "a=b", "--alias", "c=d", "--overrides", "absent.toml"])
    assert settings.cors_origin == ["http://a", "http://b"]
    assert settings.alias == {"a": "b", "c": "d"}


def test_a_file_with_every_key_of_the_first_release_still_opens():
    settings = load_settings(["--config", str(DATA / "settings_v1.toml")])
    assert len(settings.model_fields_set) == 40
    assert (settings.alias, settings.cool_above) == ({"brightness": "set_brightness"}, 85)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prot = 1", "Did you mean port?"),
        (b'port = "high"', "port is 'high'"),
        ("port =\xa01".encode(), "line 1, column 7"),
        (b"port = ", "line 1|end of document"),
        ('model = "模型"'.encode("gbk"), "'utf-8' codec can't decode byte"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.toml.*({cause})"):
        load_settings(["--config", str(tmp_path / "bad.toml")])


def test_beyond_loopback_needs_a_key_or_a_flag():
    with pytest.raises(ValueError, match="--allow-unauthenticated"):
        Daemon(load_settings([]), on_loopback=False)
    with pytest.raises(ValueError, match="empty"):
        Daemon(load_settings(["--api-key", " "]), on_loopback=False)
    for flags in (["--api-key", "k"], ["--allow-unauthenticated"]):
        assert (
            Daemon(
                load_settings(["--model", "m.rkllm", *flags]), on_loopback=False
            ).engine.models.state()[0]
            == "loading"
        )


def test_a_bad_setting_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in (
            ([], "--model is required"),
            (["--model", "m", "--template", "nope"], "qwen2.5"),
            (["--model", "m", "--port", str(taken.getsockname()[1])], "another program"),
        ):
            command = [sys.executable, "-m", "rkagent_server", *flags]
            done = subprocess.run(
                command, env=clean_environment(), capture_output=True, text=True, timeout=60
            )
            assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr
