"""The device tools on Android, from a shell on the device or through adb."""

import asyncio
import re
import shlex
from collections.abc import Mapping

from rkagent_server.agent.tools import process
from rkagent_server.agent.tools.apps import find_app
from rkagent_server.agent.tools.device import TOOL_NAMES, Ability, switched
from rkagent_server.agent.tools.registry import ToolError

_PACKAGE = r"[A-Za-z]\w*(?:\.[A-Za-z]\w*)+"
_COMPONENT = re.compile(rf"^\s*(({_PACKAGE})/[\w.$]+)\s*$", re.MULTILINE | re.ASCII)
_LAUNCHER = ("-a", "android.intent.action.MAIN", "-c", "android.intent.category.LAUNCHER")
_MUSIC_VOLUME = ("cmd", "media_session", "volume", "--stream", "3")
# These programs often exit with 0 after printing why they failed.
_FAILURE = re.compile(r"^(Error|Exception|Failure|Security exception|java\.lang\.).*", re.MULTILINE)
_COMMON_PARTS = {"com", "org", "net", "android", "google", "app", "apps"}
_PROBE_SECONDS = 15  # adb may have to start its server


class AndroidDevice:
    def __init__(self, environment: Mapping[str, str], *, adb: bool) -> None:
        self._environment = environment
        self._adb = adb

    async def abilities(self) -> dict[str, Ability]:
        """What this device can do. With no Android to talk to, raise ValueError."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                features = (await self._run("cmd", "package", "list", "features")).split()
                has_battery = await self._has_battery()
        except ToolError as error:
            raise ValueError(f"cannot reach the Android device: {error.hint}") from None
        except TimeoutError:
            raise ValueError("the Android device does not answer") from None
        present = {
            "wifi_toggle": "feature:android.hardware.wifi" in features,
            "bluetooth_toggle": "feature:android.hardware.bluetooth" in features,
            "set_volume": "feature:android.hardware.audio.output" in features,
            "get_volume": "feature:android.hardware.audio.output" in features,
            "get_battery": has_battery,
        }
        return {name: getattr(self, name) for name in TOOL_NAMES if present.get(name, True)}

    async def set_brightness(self, value: int) -> str:
        # Automatic brightness would undo the change at once.
        await self._run("settings", "put", "system", "screen_brightness_mode", "0")
        await self._run("settings", "put", "system", "screen_brightness", str(value))
        return f"Brightness is now {value}"

    async def set_volume(self, value: int) -> str:
        _, low, high = await self._volume()
        index = max(round(value * high / 100), low, 1 if value else 0)
        await self._run(*_MUSIC_VOLUME, "--set", str(index))
        return f"Volume is now {round(index * 100 / high)}% (step {index} of {high})"

    async def get_volume(self) -> str:
        index, _, high = await self._volume()
        return f"Volume is {round(index * 100 / high)}%"

    async def get_battery(self) -> str:
        report = await self._run("dumpsys", "battery")
        values = dict(re.findall(r"^\s*(level|scale|status): (\d+)", report, re.MULTILINE))
        if "level" not in values:
            raise ToolError("unreadable", "The device reported no battery level.")
        percent = round(100 * int(values["level"]) / int(values.get("scale", 100)))
        return f"Battery is at {percent}%{', charging' if values.get('status') == '2' else ''}"

    async def wifi_toggle(self, enable: bool) -> str:
        await self._run("svc", "wifi", "enable" if enable else "disable")
        return switched("Wi-Fi", enable)

    async def bluetooth_toggle(self, enable: bool) -> str:
        await self._run("svc", "bluetooth", "enable" if enable else "disable")
        return switched("Bluetooth", enable)

    async def go_home(self) -> str:
        await self._run("input", "keyevent", "KEYCODE_HOME")
        return "Pressed Home"

    async def go_back(self) -> str:
        await self._run("input", "keyevent", "KEYCODE_BACK")
        return "Pressed Back"

    async def open_settings(self) -> str:
        await self._run("am", "start", "-a", "android.settings.SETTINGS")
        return "Opened settings"

    async def open_app(self, package: str) -> str:
        if not re.fullmatch(_PACKAGE, package, re.ASCII):
            raise ToolError("invalid_arguments", "That is not a package name.")
        return await self._start(package, await self._launchers())

    async def open_app_by_name(self, name: str) -> str:
        """Android's shell cannot read an app's label, so its package has to stand in."""
        launchers = await self._launchers()
        names = {
            package: {part.rstrip("0123456789") for part in package.split(".")[1:]} - _COMMON_PARTS
            | {package.rpartition(".")[2]}
            for package in launchers
        }
        return await self._start(find_app(name, names), launchers)

    async def _start(self, package: str, launchers: Mapping[str, str]) -> str:
        if package not in launchers:
            raise ToolError("not_found", "No installed app has that package name.")
        await self._run("am", "start", *_LAUNCHER, "-n", launchers[package])
        return f"Opened {package}"

    async def _launchers(self) -> dict[str, str]:
        listing = await self._run("cmd", "package", "query-activities", "--brief", *_LAUNCHER)
        return {package: component for component, package in reversed(_COMPONENT.findall(listing))}

    async def _has_battery(self) -> bool:
        try:
            return "present: true" in await self._run("dumpsys", "battery")
        except ToolError:  # an app's shell, such as Termux, may not dump services
            return False

    async def _volume(self) -> tuple[int, int, int]:
        report = await self._run(*_MUSIC_VOLUME, "--get")
        if not (found := re.search(r"volume is (\d+) in range \[(\d+)\.\.([1-9]\d*)\]", report)):
            raise ToolError("unreadable", "The device reported no volume.")
        return int(found[1]), int(found[2]), int(found[3])

    async def _run(self, *argv: str) -> str:
        # adb joins its arguments into a line for the device's shell, so they go as one, quoted.
        name, *arguments = ("adb", "shell", shlex.join(argv)) if self._adb else argv
        program = process.locate(name, self._environment.get("PATH"))
        finished = await process.run(
            [[program, *arguments]], self._environment, limit=1 << 18, spare_daemons=self._adb
        )
        if failure := _FAILURE.search(finished.output):
            raise ToolError("android_error", failure[0].strip())
        return finished.text()
