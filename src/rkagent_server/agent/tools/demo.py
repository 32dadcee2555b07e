"""A simulated device for trying the agent. It changes nothing outside this object."""

from dataclasses import dataclass, field

from rkagent_server.agent.tools.apps import find_app
from rkagent_server.agent.tools.device import TOOL_NAMES, Ability, switched
from rkagent_server.agent.tools.registry import ToolError
from rkagent_server.values.conversation import Json

_APPS = ("camera", "browser", "calculator", "calendar", "clock", "gallery", "music", "settings")
_HISTORY = 20


@dataclass
class DemoDevice:
    brightness: int = 102
    volume: int = 40
    wifi: bool = True
    bluetooth: bool = False
    battery: int = 76
    screens: list[str] = field(default_factory=list)

    def abilities(self) -> dict[str, Ability]:
        return {name: getattr(self, name) for name in TOOL_NAMES}

    def state(self) -> Json:
        names = ("brightness", "volume", "wifi", "bluetooth", "battery")
        return {name: getattr(self, name) for name in names} | {"screen": self._screen}

    @property
    def _screen(self) -> str:
        return self.screens[-1] if self.screens else "home"

    async def set_brightness(self, value: int) -> str:
        self.brightness = value
        return f"Brightness is now {value}"

    async def set_volume(self, value: int) -> str:
        self.volume = value
        return f"Volume is now {value}%"

    async def get_volume(self) -> str:
        return f"Volume is {self.volume}%"

    async def get_battery(self) -> str:
        return f"Battery is at {self.battery}%"

    async def wifi_toggle(self, enable: bool) -> str:
        self.wifi = enable
        return switched("Wi-Fi", enable)

    async def bluetooth_toggle(self, enable: bool) -> str:
        self.bluetooth = enable
        return switched("Bluetooth", enable)

    async def open_app(self, package: str) -> str:
        app = package.removeprefix("com.android.")
        if app == package or app not in _APPS:
            raise ToolError("not_found", "No installed app has that package name.")
        return self._open(app)

    async def open_app_by_name(self, name: str) -> str:
        return self._open(find_app(name, dict.fromkeys(_APPS, ())))

    async def open_settings(self) -> str:
        return self._open("settings")

    async def go_home(self) -> str:
        self.screens.clear()
        return "Showing the home screen"

    async def go_back(self) -> str:
        del self.screens[-1:]
        return f"Went back to {self._screen}"

    def _open(self, app: str) -> str:
        self.screens = [*self.screens[-_HISTORY:], app]
        return f"Opened {app}"
