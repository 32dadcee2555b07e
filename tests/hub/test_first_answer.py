"""The commands of the README and of the how-to, on the stand-in hub and the simulated runtime."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.project.test_howtos import HOW_TO, Terminal, blocks

ROOT = HOW_TO.parents[1]
REPOSITORY = "HanzoHuang/Qwen2.5-3B-Instruct-RKLLM"
NAME = "Qwen2.5-3B-Instruct_RK3576_w4a16"

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@pytest.fixture
def terminal(hub, tmp_path):
    terminal = Terminal(tmp_path)
    terminal.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf")}
    terminal.env["XDG_DATA_HOME"] = str(tmp_path / "it's $HOME")
    others = (f"RK3576/{NAME.replace('w4a16', 'w8a8')}.rkllm", "RK3588/Q_w8a8.rkllm")
    model = {f"RK3576/{NAME}.rkllm": terminal.sim.model.read_bytes()}
    hub.add(REPOSITORY, model | dict.fromkeys(others, b"other"))
    return terminal


@pytest.mark.slow
def test_two_commands_give_a_first_answer_and_then_need_no_hub(hub, terminal):
    block = re.search(r"```sh\n(make run PULL=.*?)```", (ROOT / "README.md").read_text(), re.S)
    make, curl = (line.partition("  #")[0] for line in block[1].splitlines())
    shutil.copy(ROOT / "Makefile", terminal.folder)
    (terminal.folder / ".venv").mkdir()
    (terminal.folder / ".venv/bin").symlink_to(Path(sys.executable).parent)
    for installed in ("pyproject.toml", ".venv/.base", ".venv/.pull", ".venv/.agent"):
        (terminal.folder / installed).touch()
    for _ in range(2):
        with terminal.serve(f"""sh -c 'exec {make} FLAGS="$*"' sh""") as daemon:
            terminal.sim.says("Hi.")
            reply = terminal.run(curl, daemon)
            assert '"content":"Hi."' in reply and f'"model":"{NAME}"' in reply
        hub.reset()


@pytest.mark.slow
def test_getting_a_model(terminal):
    pull, serve, list_and_remove = blocks("get-a-model.md")
    assert "Template: the built-in qwen2.5 format" in terminal.run(pull)
    with terminal.serve(serve) as daemon:
        terminal.sim.says("Hi.")
        assert daemon.message(model=NAME)["content"] == "Hi."
        assert REPOSITORY in terminal.run(list_and_remove)
        assert daemon.chat(model=NAME).status_code == 404
