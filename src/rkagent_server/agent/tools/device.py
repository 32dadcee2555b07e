"""The eleven device tools as the model sees them. A device supplies those that it can do."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from rkagent_server.agent.tools.registry import DEFAULT_TIMEOUT, Entry, Risk, object_schema
from rkagent_server.agent.understanding.vocabulary import DEVICE_KEYWORDS
from rkagent_server.values.conversation import Json

DEVICE = "device"
PACKAGES = "packages"  # apart, because a model that sees open_app guesses package names
Ability = Callable[..., Awaitable[str]]


@dataclass(frozen=True)
class _Definition:
    description: str
    risk: Risk
    properties: Json = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT


def _level(low: int, high: int, description: str) -> Json:
    bounds = {"minimum": low, "maximum": high}
    return {"value": {"type": "integer", **bounds, "description": description}}


def _text(name: str, description: str) -> Json:
    return {name: {"type": "string", "description": description}}


_SWITCH = {"enable": {"type": "boolean", "description": "true for on, false for off"}}
_SLOW = 8.0  # Android's `am` and `svc` may start a virtual machine first
_DEFINITIONS = {
    "open_app": _Definition(
        "Launch an installed app given its Android package name",
        "change",
        _text("package", "Package name, such as com.android.camera"),
        _SLOW,
    ),
    "set_brightness": _Definition(
        "Change the screen brightness", "change", _level(1, 255, "New level, 1 to 255")
    ),
    "set_volume": _Definition(
        "Change the media volume", "change", _level(0, 100, "The number the user said, unchanged")
    ),
    "open_settings": _Definition("Show the system settings", "change", timeout=_SLOW),
    "go_home": _Definition("Return to the home screen", "change"),
    "go_back": _Definition("Return to the previous screen", "change"),
    "wifi_toggle": _Definition("Switch Wi-Fi on or off", "confirm", _SWITCH, _SLOW),
    "bluetooth_toggle": _Definition("Switch Bluetooth on or off", "confirm", _SWITCH, _SLOW),
    "get_volume": _Definition("Read the current media volume", "read"),
    "get_battery": _Definition("Read the battery level", "read"),
    "open_app_by_name": _Definition(
        "Launch an app given the name shown under its icon",
        "change",
        _text("name", "The app's name as the user said it"),
        _SLOW,
    ),
}
TOOL_NAMES = tuple(_DEFINITIONS)


def device_tools(abilities: Mapping[str, Ability]) -> list[Entry]:
    return [_entry(name, abilities[name]) for name in _DEFINITIONS if name in abilities]


def _entry(name: str, ability: Ability) -> Entry:
    definition = _DEFINITIONS[name]
    return Entry(
        name,
        definition.description,
        object_schema(**definition.properties),
        lambda arguments: ability(**arguments),
        risk=definition.risk,
        keywords=DEVICE_KEYWORDS[name],
        timeout=definition.timeout,
        group=PACKAGES if name == "open_app" else DEVICE,
        own_words=True,
    )


def switched(radio: str, enable: bool) -> str:
    return f"{radio} is now {'on' if enable else 'off'}"
