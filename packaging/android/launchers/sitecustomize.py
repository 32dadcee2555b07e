"""Runs whenever the bundled Python starts."""

import sys
from pathlib import Path

# The interpreter names a loader in /lib, which Android lacks, so a child needs the launcher too.
sys.executable = str(Path(sys.executable).parent.parent / "bin" / "rkllm_python")
