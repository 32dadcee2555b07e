import os
import subprocess
import sys


def test_a_reader_that_has_gone_gives_no_traceback(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "rkagent_server.cli.client", "doctor", "--port", "0"]
    with os.fdopen(writer, "wb") as closed:
        done = subprocess.run(
            [*command, "--host-root", tmp_path], stdout=closed, stderr=subprocess.PIPE, timeout=120
        )
    assert (done.returncode, done.stderr) == (141, b"")
