"""What the commands print for a program to read."""

import json

from rkagent_server.values.conversation import Json

JSON_VERSION = 1


def json_line(value: Json) -> str:
    """One line of JSON, with Chinese readable and what a terminal would obey escaped."""
    line = json.dumps({"version": JSON_VERSION, **value}, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
