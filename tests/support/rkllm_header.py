"""An rkllm.h in the vendor's manner, rebuilt from the layouts measured from the real ones."""

import json
import re
from itertools import groupby
from pathlib import Path

_DATA = Path(__file__).parents[1] / "data"
_MEASURED = json.loads((_DATA / "rkllm_abi.json").read_text())
OLD_LAYOUTS = json.loads((_DATA / "rkllm_old_abi.json").read_text())
LAYOUTS = {
    "1.1": OLD_LAYOUTS["1.1.0-1.1.4"],
    "1.2.0": OLD_LAYOUTS["1.2.0"],
    "1.2": _MEASURED["1.2.1-1.2.3"],
    "1.3": _MEASURED["1.3.0"],
}
CALLBACK = " (callback)"


def header(abi):
    layout = LAYOUTS[abi]
    types, functions, aliases = {}, [], {}
    for name, values in layout["enums"].items():
        members = "".join(
            f"    {key} = {value}, /**< A value. */\n" for key, value in values.items()
        )
        types[name] = f"typedef enum {{\n{members}}} {name};"
    for name, function in layout["functions"].items():
        takes = ", ".join(function["takes"])
        if name.endswith(CALLBACK):
            name = name.removesuffix(CALLBACK)
            types[name] = f"typedef {function['returns']} (*{name})({takes});"
            aliases[f"{function['returns']}(*)({takes})"] = name
        else:
            functions.append(f"// A function.\n{function['returns']} {name}({takes});")
    for name, struct in layout["structs"].items():
        types[name] = f"typedef struct {{\n{_members(struct['fields'])}}} {name};"
    body = "\n\n".join([*_in_order_of_need(types, aliases), *functions])
    return (
        "#ifndef _RKLLM_H_\n#define _RKLLM_H_\n#include <cstdint>\n"
        '#ifdef __cplusplus\nextern "C" {\n#endif\n#define CPU0 (1 << 0)  // 0x01\n'
        f"{_with_aliases(body, aliases)}\n#ifdef __cplusplus\n}}\n#endif\n#endif\n"
    )


def _with_aliases(text, aliases):
    for spelling, name in aliases.items():
        text = text.replace(spelling, name)
    return text


def _in_order_of_need(types, aliases):
    ordered = {}

    def add(name):
        for word in re.findall(r"\w+", _with_aliases(types[name], aliases)):
            if word != name and word in types:
                add(word)
        ordered.setdefault(name, types[name])

    for name in types:
        add(name)
    return ordered.values()


def _members(fields):
    text = ""
    for outer, group in groupby(fields, lambda field: field[2].rpartition(".")[0]):
        lines = ""
        for _, sharing in groupby(group, lambda field: field[0]):
            members = [_member(kind, name.rpartition(".")[2]) for _, kind, name in sharing]
            lines += members[0] if len(members) == 1 else f"union {{\n{''.join(members)}}};\n"
        text += f"struct {{\n{lines}}} {outer};\n" if outer else lines
    return text


def _member(kind, name):
    kind, bracket, length = kind.partition("[")
    return f"    {kind} {name}{bracket}{length};  /**< A field. */\n"
