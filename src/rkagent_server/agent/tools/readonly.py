"""Decide whether a shell line only reads. Whatever is not listed here needs a person."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

_NAME = r"[\w*?][\w:@*?.-]*"  # one path component, perhaps a glob, and never ".."
_FILES = re.compile(
    rf"""/proc/(meminfo|cpuinfo|loadavg|uptime|version|stat|swaps|vmstat|diskstats|partitions
               |pressure/(cpu|memory|io)|net/(dev|route|wireless)|device-tree/(model|compatible))
      |/etc/(os-release|hostname|debian_version|timezone)|/usr/lib/os-release
      |/sys/class/(thermal/{_NAME}/(temp|type)
                  |hwmon/{_NAME}/(name|(temp|fan)[\d*?]+_(input|label))
                  |power_supply/{_NAME}/(capacity|status|online|type)
                  |backlight/{_NAME}/(actual_|max_)?brightness
                  |net/{_NAME}/(operstate|carrier|speed|mtu|address|statistics/[rt]x_bytes)
                  |devfreq/{_NAME}/(cur_freq|max_freq|governor|load))
      |/sys/devices/system/cpu/(online|cpu[\d*?]+/cpufreq/scaling_(cur_freq|max_freq|governor))""",
    re.VERBOSE | re.ASCII,
)
# Where the kernel's own links lead from the files above.
_LINK_TARGETS = re.compile(r"/sys/(devices|firmware/devicetree)/.+|/proc/\d+/net/\w+")
_FOLDERS = r"/sys/class/(thermal|hwmon|power_supply|backlight|net|devfreq)/?"
_COUNT = r"\d{1,6}"
_COLUMN = r"(pid|ppid|user|comm|cmd|args|stat|etime|time|rss|vsz|pcpu|pmem|%cpu|%mem)"
_FILESYSTEM = r"[a-z0-9]+"


@dataclass(frozen=True)
class Usage:
    """Regular expressions for what may follow a program's name."""

    flags: str = ""
    valued: Mapping[str, str] = field(default_factory=dict)  # option: its value
    words: str = ""  # all operands, joined by spaces
    files: bool = False  # operands are listed files
    pattern: bool = False  # ...after one that is a search pattern
    whole: str = ""  # in place of all the above: every argument, joined by spaces


_HEAD = Usage(rf"-{_COUNT}|-[qv]", {"-n": rf"[-+]?{_COUNT}", "-c": _COUNT}, files=True)
READ_ONLY = {
    "free": Usage(r"-[bkmghtwl]+|--(human|si|total|mega|giga|mebi|gibi)"),
    "df": Usage(
        r"-[hHkmTPil]+|-B[KMG]|--(human-readable|total)|--output=[a-z,]+",
        {"-x": _FILESYSTEM, "-t": _FILESYSTEM},
        words=r"((\.|/|/(home|boot|data|var|tmp|usr|opt|userdata|sdcard)/?)( |$))*",
    ),
    "uptime": Usage(r"-[ps]|--(pretty|since)"),
    "uname": Usage(r"-[asnrvmpio]+|--all"),
    "hostname": Usage(r"-[Is]"),
    "date": Usage(r"-[uRI]|--utc", words=r"(\+[%\w :/.,-]*)?"),
    "nproc": Usage(r"--all"),
    "whoami": Usage(),
    "id": Usage(r"-[ugGn]+"),
    "lscpu": Usage(r"-e"),
    "lsblk": Usage(r"-[abdflmp]+", {"-o": r"[A-Z%,]+"}),
    "lsusb": Usage(r"-t"),
    "sensors": Usage(r"-[Afu]"),
    "vmstat": Usage(r"-[asw]"),
    # Whole forms only. Given a mix of styles, ps reads -e as BSD's e, and prints environments.
    "ps": Usage(
        whole=rf"(aux|ax|-aux|-e|-A|-ef|-[eA]( -)?o {_COLUMN}(,{_COLUMN})*)?"
        rf"( --sort[= ][-+]?{_COLUMN})?( --no-headers)?"
    ),
    "top": Usage(r"-b|-bn1", {"-n": "1", "-bn": "1", "-o": r"%(CPU|MEM)"}),
    "ip": Usage(
        r"-(4|6|s|o|br|brief)",
        words=r"(a|addr|address|l|link|r|route|n|neigh)( (show|list)( (dev )?\w[\w.-]*)?)?",
    ),
    "ss": Usage(r"-[tulnaps46]+"),
    "rfkill": Usage(words=r"(list( (all|wifi|wlan|bluetooth))?)?"),
    "nmcli": Usage(
        r"-t|--active",
        words=r"(general|dev|device)( status)?|radio( wifi| all)?|(con|connection) show",
    ),
    "ls": Usage(r"-[1al]+", words=_FOLDERS),
    "cat": Usage(files=True),
    "head": _HEAD,
    "tail": _HEAD,
    "wc": Usage(r"-[lwcm]+", files=True),
    "grep": Usage(
        r"-[ivcwxoEFHhn]+",
        dict.fromkeys(("-m", "-A", "-B", "-C"), _COUNT),
        files=True,
        pattern=True,
    ),
    "cut": Usage("", {"-d": ".", "-f": r"[\d,-]+", "-c": r"[\d,-]+"}, files=True),
    "sort": Usage(r"-[nrhu]+", dict.fromkeys(("-k", "-nk", "-rk", "-nrk"), r"[\d,]+[nrh]*")),
    "uniq": Usage(r"-[cdu]"),  # no operands: its second one is a file to write
}

# Only spellings that mean the same here as to a shell: no expansion, redirection or escape.
_PIECE = re.compile(r"""([\w%+,./:=@*?^-]+)|'([^']*)'|"([^"$`\\]*)"|( +)|(\|)""")


def parse(line: str) -> list[list[str]] | None:
    """The argument vectors of a listed command or a pipeline of them, or else None."""
    stages = _split(line.strip()) if line.strip().isprintable() else None
    if stages is None:
        return None
    checked = [_check(words) for words in stages]
    return None if None in checked else [argv for argv in checked if argv]


def _split(line: str) -> list[list[str]] | None:
    stages: list[list[str]] = [[]]
    position, in_word = 0, False
    while position < len(line):
        if not (piece := _PIECE.match(line, position)):
            return None
        position = piece.end()
        *texts, space, bar = piece.groups()
        if bar:
            stages.append([])
        elif not space:
            start = stages[-1].pop() if in_word else ""
            stages[-1].append(start + "".join(filter(None, texts)))
        in_word = not (space or bar)
    return stages if all(stages) else None


def _check(words: list[str]) -> list[str] | None:
    name = re.sub(r"^(/usr)?/s?bin/", "", words[0])
    if (usage := READ_ONLY.get(name)) is None:
        return None
    if usage.whole:
        line = " ".join(words[1:])
        return [name, *line.split()] if re.fullmatch(usage.whole, line) else None
    options: list[str] = []
    operands: list[str] = []
    rest = iter(words[1:])
    for word in rest:
        if not word.startswith("-"):
            operands.append(word)
        elif word in usage.valued:
            if not re.fullmatch(usage.valued[word], value := next(rest, "")):
                return None
            options += [word, value]
        elif re.fullmatch(usage.flags, word) or _is_option_with_value(word, usage):
            options.append(word)
        else:
            return None
    if not usage.files:
        if not re.fullmatch(usage.words, " ".join(operands)):
            return None
        return [name, *options, *operands]
    pattern, names = operands[: usage.pattern], operands[usage.pattern :]
    if not all(_FILES.fullmatch(path) for path in names):
        return None
    paths = [path for each in names for path in sorted(glob.glob(each)) or [each]]  # noqa: PTH207
    return [name, *options, *pattern, *paths] if all(map(_leads_to_listed_file, paths)) else None


def _is_option_with_value(word: str, usage: Usage) -> bool:
    return any(
        re.fullmatch(f"{option}{'=' if option.startswith('--') else ''}(?:{value})", word)
        for option, value in usage.valued.items()
    )


def _leads_to_listed_file(path: str) -> bool:
    target = os.path.realpath(path)
    from_kernel = Path(path).parts[1] in ("sys", "proc")
    return bool(_FILES.fullmatch(target) or (from_kernel and _LINK_TARGETS.fullmatch(target)))
