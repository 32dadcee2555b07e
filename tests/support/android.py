"""Read packaging/init.rc as Android's init does."""

import re
from pathlib import Path

INIT_RC = Path(__file__).resolve().parents[2] / "packaging/init.rc"


def sections():
    """Each section as its heading's words, and the words of each line below it."""
    found = []
    for line in INIT_RC.read_text().replace("\\\n", " ").splitlines():
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        if words[0] in ("service", "on"):
            found.append((words, []))
        else:
            found[-1][1].append(words)
    return found


def expand(word, properties):
    return re.sub(
        r"\$\{([\w.]+)(?::-([^}]*))?\}", lambda match: properties.get(match[1]) or match[2], word
    )


def service(properties=None):
    """The command line, and the options by name."""
    ((heading, lines),) = [each for each in sections() if each[0][0] == "service"]
    command = [expand(word, properties or {}) for word in heading[2:]]
    return command, {name: arguments for name, *arguments in lines}
