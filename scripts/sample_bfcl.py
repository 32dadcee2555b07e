"""Draw tool-call cases from the Berkeley Function Calling Leaderboard, the same for a seed.

    pip download --no-deps bfcl-eval==2026.3.23
    python scripts/sample_bfcl.py bfcl_eval-*.whl --seed 1 --without earlier.jsonl > cases.jsonl

Each line has the form of tests/data/call_cases.jsonl. A call's `accepted` lists the right values of
each argument, and "" among them means that it may be left out.
"""

import argparse
import json
import random
import zipfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CASES_BY_CATEGORY = {
    "simple_python": 15,
    "multiple": 10,
    "parallel": 10,
    "live_simple": 10,
    "irrelevance": 15,
}
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def read_lines(wheel: zipfile.ZipFile, name: str) -> list[Json]:
    return [json.loads(line) for line in wheel.read(f"bfcl_eval/data/{name}").splitlines()]


def json_schema(schema: Json) -> Json:
    """Turn the leaderboard's Python type names into JSON Schema's."""
    converted = dict(schema)
    if schema.get("type") == "any":
        del converted["type"]
    elif "type" in schema:
        converted["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        converted["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = json_schema(schema["items"])
    return converted


def tool_name(name: str) -> str:
    return name.replace(".", "_")  # OpenAI allows no dot


def tool(function: Json) -> Json:
    changed = {
        "name": tool_name(function["name"]),
        "parameters": json_schema(function["parameters"]),
    }
    return {"type": "function", "function": function | changed}


def cases_of(wheel: zipfile.ZipFile, category: str) -> list[Json]:
    """The cases of a category that consist of one message from the user."""
    name = f"BFCL_v4_{category}.json"
    answers = [] if category == "irrelevance" else read_lines(wheel, f"possible_answer/{name}")
    right_calls = {answer["id"]: answer["ground_truth"] for answer in answers}
    cases = []
    for entry in read_lines(wheel, name):
        match entry["question"]:
            case [[{"role": "user", "content": text}]]:
                calls = [
                    {"name": tool_name(called), "accepted": accepted}
                    for call in right_calls.get(entry["id"], [])
                    for called, accepted in call.items()
                ]
                case = {"id": entry["id"], "group": category, "text": text}
                cases.append(case | {"tools": list(map(tool, entry["function"])), "calls": calls})
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wheel", type=Path, help="the bfcl-eval package")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument(
        "--without", type=Path, nargs="+", default=[], help="samples whose cases are left out"
    )
    args = parser.parse_args()

    lines = [line for path in args.without for line in path.read_bytes().splitlines()]
    used = {json.loads(line)["id"] for line in lines}
    chance = random.Random(args.seed)
    with zipfile.ZipFile(args.wheel) as wheel:
        for category, count in CASES_BY_CATEGORY.items():
            unused = [case for case in cases_of(wheel, category) if case["id"] not in used]
            for case in chance.sample(unused, count):
                print(json.dumps(case))


if __name__ == "__main__":
    main()
