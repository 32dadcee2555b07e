import json
import subprocess
import sys
import zipfile
from collections import Counter

from scripts import sample_bfcl

PARAMETERS = {"type": "dict", "properties": {"at": {"type": "tuple", "items": {"type": "float"}}}}


def make_wheel(path):
    with zipfile.ZipFile(path, "w") as wheel:
        for category in sample_bfcl.CASES_BY_CATEGORY:
            entry = {
                "question": [[{"role": "user", "content": "Pin it"}]],
                "function": [{"name": "map.pin", "parameters": PARAMETERS}],
                "ground_truth": [{"map.pin": {"at": [[1.5]]}}],
            }
            lines = "\n".join(json.dumps({"id": f"{category}_{n}", **entry}) for n in range(30))
            for folder in ("data", "data/possible_answer"):
                wheel.writestr(f"bfcl_eval/{folder}/BFCL_v4_{category}.json", lines)


def test_a_seed_gives_one_sample_and_earlier_cases_stay_out(tmp_path):
    def draw(*flags):
        command = [sys.executable, sample_bfcl.__file__, tmp_path / "b.whl", "--seed", "1", *flags]
        return subprocess.run(command, capture_output=True, check=True).stdout

    make_wheel(tmp_path / "b.whl")
    (tmp_path / "first").write_bytes(draw())
    assert draw() == (tmp_path / "first").read_bytes()
    both = draw() + draw("--without", tmp_path / "first")
    cases = [json.loads(line) for line in both.splitlines()]
    assert len({case["id"] for case in cases}) == 120
    assert Counter(case["group"] for case in cases[:60]) == sample_bfcl.CASES_BY_CATEGORY
    assert cases[0]["calls"] == [{"name": "map_pin", "accepted": {"at": [[1.5]]}}]
    at = cases[0]["tools"][0]["function"]["parameters"]["properties"]["at"]
    assert at == {"type": "array", "items": {"type": "number"}}
    assert cases[-1]["calls"] == []
