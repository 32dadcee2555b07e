"""The user's own tools, as a schema and an argument vector in a TOML file."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import pydantic

from rkagent_server.agent.tools import process
from rkagent_server.agent.tools.registry import DEFAULT_TIMEOUT, Entry, Risk, ToolError
from rkagent_server.values.conversation import Json
from rkagent_server.values.textfiles import read_toml

VERSION = 1
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^\W\d][\w-]*)\}")
_SESSION = (
    "PATH",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
)
_SCHEMA_KEYS = {"properties", "additionalProperties", "propertyNames", "$defs", "if", "then", "not"}
_OPTION_MARKS = ("-", "+", "@")  # curl and compilers read @FILE, and editors run +COMMAND
_INTERPRETER = re.compile(r"(a|ba|da|z|k|mk|c|tc|fi)?sh|python[\d.]*|perl|ruby|node|php|lua|flock")
_CODE_FOLLOWS = re.compile(r"-[A-Za-z]*[ceEr][A-Za-z]*|--(eval|command)")
_JOINS_INTO_A_LINE = {"ssh", "adb", "su", "runuser", "watch", "tmux"}


class _Declared(pydantic.BaseModel, extra="forbid", strict=True):
    name: str
    description: str
    command: Annotated[list[str], pydantic.Field(min_length=1)]
    parameters: Json = {}
    risk: Risk = "confirm"
    keywords: list[str] = []
    timeout: float = DEFAULT_TIMEOUT
    retries: int = 1
    network: bool = False
    environment: list[str] = []


def load_toolfile(path: Path) -> list[Entry]:
    """The tools in a TOML file. A bad one is a ValueError with the file, tool and cause."""
    document = read_toml(path)
    if (version := document.pop("version", None)) is None:
        raise ValueError(f"{path}: its first line must be `version = {VERSION}`")
    if version != VERSION:
        raise ValueError(
            f"{path}: version {version!r}, but this rkagent reads only the number {VERSION}"
        )
    tables = document.pop("tool", None)
    if document:
        raise ValueError(f"{path}: unknown key {next(iter(document))}; a tool starts with [[tool]]")
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise ValueError(f"{path}: no tools; each starts with [[tool]]")
    entries = []
    for number, table in enumerate(tables, 1):
        where = f"{path}: tool {table.get('name', number)}"
        try:
            entries.append(_Program(_Declared.model_validate(table), path).entry())
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{where}: {first['loc'][0]}: {first['msg']}") from None
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
    return entries


def _placeholders(argument: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(argument) if name]


class _Program:
    def __init__(self, declared: _Declared, path: Path) -> None:
        self._declared = declared
        self._path = path
        self._schema: Json = {"type": "object", "properties": {}, **declared.parameters}

    def entry(self) -> Entry:
        declared = self._declared
        try:
            json.dumps(self._schema, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("parameters holds a date, inf or nan: put it in quotes") from None
        for key, value in declared.parameters.items():  # JSON Schema would ignore it in silence
            if key not in _SCHEMA_KEYS and isinstance(value, dict) and "type" in value:
                raise ValueError(f"parameters.{key} belongs under parameters.properties")
        entry = Entry(
            declared.name,
            declared.description,
            self._schema,
            self._run,
            risk=declared.risk,
            keywords=tuple(declared.keywords),
            timeout=declared.timeout,
            retries=declared.retries,
            network=declared.network,
            group=str(self._path),
            assess=self._assess,
        )
        self._check_placeholders()
        self._check_that_no_value_is_code()
        return entry

    def _property(self, name: str) -> Json:
        schema = self._schema["properties"][name]
        return schema if isinstance(schema, dict) else {}

    def _check_placeholders(self) -> None:
        if _placeholders(self._declared.command[0]):
            raise ValueError("the program itself cannot be a parameter")
        for argument in self._declared.command:
            if re.match(r"[-+]+\{\w", argument):
                raise ValueError(f"{argument} would let a value name an option")
            for name in _placeholders(argument):
                if name not in self._schema["properties"]:
                    raise ValueError(f"{{{name}}} is not in parameters.properties")
                always = name in self._schema.get("required", []) or "default" in self._property(
                    name
                )
                if not always and not argument.startswith("-"):  # the others would shift
                    raise ValueError(
                        f"{name} may be left out: require it, give it a default, or write it "
                        f"as --option={{{name}}}"
                    )

    def _check_that_no_value_is_code(self) -> None:
        joins = interprets = code_next = False
        for argument in self._declared.command:
            free_text = [name for name in _placeholders(argument) if self._is_free_text(name)]
            if free_text and (joins or code_next):
                raise ValueError(
                    f"{{{free_text[0]}}} would be run as code. Pass it to a script as an "
                    "argument of its own, or limit it with an enum"
                )
            program = Path(argument).name
            joins |= program in _JOINS_INTO_A_LINE
            if not argument.startswith("-"):
                code_next = program.endswith("awk")
            code_next |= interprets and bool(_CODE_FOLLOWS.fullmatch(argument))
            interprets |= bool(_INTERPRETER.fullmatch(program))

    def _is_free_text(self, name: str) -> bool:
        schema = self._property(name)
        return "enum" not in schema and schema.get("type") not in ("integer", "number", "boolean")

    def _assess(self, arguments: Json) -> Risk:
        self._fill(arguments)
        return self._declared.risk

    def _fill(self, arguments: Json) -> list[str]:
        properties = {name: self._property(name) for name in self._schema["properties"]}
        defaults = {name: each["default"] for name, each in properties.items() if "default" in each}
        values = {name: _as_text(value) for name, value in (defaults | arguments).items()}
        argv: list[str] = []
        for template in self._declared.command:
            if any(name not in values for name in _placeholders(template)):
                continue
            argument = _PLACEHOLDER.sub(lambda m: values[m[1]] if m[1] else m[0][0], template)
            if "\0" in argument:
                raise ToolError("invalid_arguments", "A value cannot hold a NUL.")
            turned_option = argument.startswith(_OPTION_MARKS) and template.startswith("{")
            if turned_option and "--" not in argv:
                raise ToolError("invalid_arguments", f"A value cannot start with {argument[0]}")
            argv.append(argument)
        return argv

    async def _run(self, arguments: Json) -> str:
        name, *rest = self._fill(arguments)
        environment = process.scrubbed_environment(*_SESSION, *self._declared.environment)
        if "/" in name:
            name = str(self._path.absolute().parent / Path(name).expanduser())
        missing = f"{name} is not installed, or is not executable."
        program = process.locate(name, environment["PATH"], missing)
        finished = await process.run([[program, *rest]], environment)
        if finished.killed and self._declared.risk == "read":
            return f"{finished.output}\n[{finished.killed}]"
        return finished.text() or "Done"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
