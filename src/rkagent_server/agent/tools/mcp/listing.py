"""The `mcpServers` file that other MCP clients use too."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from rkagent_server.agent.tools.file_errors import faults_at
from rkagent_server.client.addresses import parse_url
from rkagent_server.values.textfiles import read_file

MOST_SERVERS = 20
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_NAMES_A_SECRET = re.compile("key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
_SHORTEST_SECRET = 6
_Seconds = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]


class Server(pydantic.BaseModel, coerce_numbers_to_str=True, frozen=True):
    """One entry of the file. Keys that only other clients know are ignored."""

    name: str
    file: Path
    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "streamable_http"] = "stdio"
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = pydantic.Field({}, repr=False)
    cwd: str = ""
    url: str = pydantic.Field("", repr=False)
    headers: dict[str, str] = pydantic.Field({}, repr=False)
    keywords: list[str] = []
    timeout: _Seconds = 30
    startup_timeout: _Seconds = pydantic.Field(30, alias="startupTimeout")

    @property
    def secrets(self) -> list[str]:
        """The values that must not be shown, even if the server repeats them."""
        named = {**self.env, **self.headers}
        values = [value for name, value in named.items() if _NAMES_A_SECRET.search(name)]
        values += [value.partition(" ")[2] for value in values]  # what follows "Bearer"
        if self.url:
            url = parse_url(self.url)
            pairs = (pair.partition("=") for pair in url.query.split("&"))
            values += [url.password or "", *(v for k, _, v in pairs if _NAMES_A_SECRET.search(k))]
        return [value for value in values if len(value) >= _SHORTEST_SECRET]


def read_servers(path: Path) -> list[Server]:
    """The servers that are switched on. A bad file is a ValueError with the place and cause."""
    document = read_file(path, _parse)
    listed = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise ValueError(f'{path}: it needs an object "mcpServers", with an entry for each server')
    if len(listed) > MOST_SERVERS:
        raise ValueError(f"{path}: it lists more than {MOST_SERVERS} servers")
    servers = []
    for name, entry in listed.items():
        with faults_at(f"{path}: server {name}"):
            if not isinstance(entry, dict):
                raise ValueError("its entry is not an object")
            if not isinstance(is_off := entry.get("disabled", False), bool):
                raise ValueError("disabled is true or false")
            if not is_off:
                servers.append(_server(name, entry, path))
    return servers


def _parse(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f'"{key}" is given twice')
            found[key] = value
        return found

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not JSON: {error}") from None


def _server(name: str, entry: Mapping[str, Any], path: Path) -> Server:
    if entry.get("type") == "sse":
        raise ValueError("the SSE transport is not supported: use its streamable HTTP address")
    given = {key: value for key, value in entry.items() if value is not None}
    for key in given.keys() & {"command", "args", "env", "cwd", "url", "headers"}:
        given[key] = _expanded(given[key])
    server = Server.model_validate(given | {"name": name, "file": path})
    if bool(server.command) == bool(server.url):
        raise ValueError('it needs either "command" or "url"')
    if server.url:
        try:
            parse_url(server.url)
        except ValueError:  # whose message would show a key in the address
            raise ValueError("url is not an http or https address") from None
    for header, value in server.headers.items():
        if not (f"{header}{value}".isascii() and f"{header}{value}".isprintable()):
            raise ValueError(f"headers: {header} holds a character that a header cannot carry")
    return server


def _expanded(value: Any) -> Any:
    """With each ${NAME} filled in from the environment, so that keys can stay out of the file."""

    def fill(found: re.Match[str]) -> str:
        if (text := os.environ.get(found[1], found[2])) is None:
            raise ValueError(f"the variable {found[1]} is not set")
        return text

    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value
