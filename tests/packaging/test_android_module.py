"""The rc file, the makefiles and the policy agree with each other, and the policy compiles."""

import configparser
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import android

PROJECT = Path(__file__).resolve().parents[2]
MODULE, POLICY = PROJECT / "packaging/android/module", PROJECT / "sepolicy"
PROPERTY = re.compile(r"(?:persist\.)?vendor\.rkllm\.[\w.]*\w")
ENABLE, PIN = "persist.vendor.rkllm.server.enable", "persist.vendor.rkllm.pin_clocks"
BOOTED = ("sys.boot_completed", "1")


def contexts(name):
    rows = [line.split() for line in (POLICY / name).read_text().splitlines()]
    return {row[0]: row[1].split(":")[2] for row in rows}


def label(path):
    labels = [kind for rule, kind in contexts("file_contexts").items() if re.fullmatch(rule, path)]
    return labels[-1] if labels else None


def flag(name, properties=None):
    command, _ = android.service(properties)
    return command[command.index(name) + 1]


def commands_after(*changes):
    """What init runs as each property is set in turn."""
    properties, commands, pending = {}, [], list(changes)
    while pending:
        name, properties[name] = pending.pop(0)
        for heading, lines in android.sections():
            triggers = dict(re.findall(r"property:(\S+)=(\S+)", " ".join(heading)))
            if name in triggers and all(v in ("*", properties.get(k)) for k, v in triggers.items()):
                ran = [[android.expand(word, properties) for word in line] for line in lines]
                pending[:0] = [line[1:] for line in ran if line[0] == "setprop"]
                commands += ran
    return commands


@pytest.fixture
def compile_policy(need, tmp_path):
    need("m4", "checkpolicy")

    def run(extra=""):
        vendor, whole = tmp_path / "vendor.te", tmp_path / "policy.conf"
        vendor.write_text("".join(path.read_text() for path in POLICY.glob("*.te")) + extra)
        stub = Path(__file__).with_name("platform_stub.te")
        m4 = ["m4", "--fatal-warnings", f"-DVENDOR_POLICY={vendor}", stub]
        whole.write_bytes(subprocess.check_output(m4))
        command = ["checkpolicy", "-M", "-c", "30", "-o", tmp_path / "policy", whole]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.fixture
def make(need, tmp_path):
    """Evaluate variables in a made-up Android tree that includes both makefiles."""
    need("make")
    module = tmp_path / "vendor/rkllm_server"
    shutil.copytree(MODULE, module)
    (module / "vendor/rkllm/so").mkdir(parents=True)
    for file in ("python3.11", "so/librkllmrt.so"):
        (module / "vendor/rkllm" / file).touch()

    def evaluate(variable):
        makefile = f"""
TARGET_COPY_OUT_VENDOR := vendor
find-copy-subdir-files = $(foreach f,$(shell find $(2) -type f -printf '%P '),$(2)/$(f):$(3)/$(f))
include vendor/rkllm_server/rkllm_server.mk
include vendor/rkllm_server/BoardConfigRkllm.mk
all: ; @echo $({variable})
"""
        command = ["make", "--silent", "--no-print-directory", "-f", "-"]
        done = subprocess.run(command, input=makefile, cwd=tmp_path, capture_output=True, text=True)
        return done.stderr if done.returncode else done.stdout.split()

    return evaluate


def test_the_policy_compiles_and_declares_every_type_that_the_contexts_use(compile_policy):
    kinds = [*contexts("file_contexts").values(), *contexts("property_contexts").values()]
    done = compile_policy("".join(f"dontaudit init {kind}:file read;\n" for kind in kinds))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "rule",
    [
        "port:tcp_socket name_connect",
        "rkllm_server_data_file:file write",
        "rkllm_server_cache_file:file execute",
        "vendor_file:file execute_no_trans",
    ],
)
def test_a_wider_policy_does_not_compile(compile_policy, rule):
    done = compile_policy(f"allow rkllm_server {rule};\n")
    assert done.returncode != 0
    assert "neverallow" in done.stderr


def test_each_path_of_the_service_has_the_label_that_its_use_needs():
    command, _ = android.service()
    assert label(command[0]) == "rkllm_server_exec"
    assert label(flag("--model")) == label(flag("--overrides")) == "rkllm_server_data_file"
    assert label(flag("--cache-dir")) == "rkllm_server_cache_file"
    assert label(flag("--cache-dir") + "/a/b") == "rkllm_server_cache_file"


def test_init_makes_the_folders_for_the_user_of_config_fs():
    ids = configparser.ConfigParser()
    ids.read(MODULE / "config.fs")
    (section,) = ids.sections()
    user = section.removeprefix("AID_").lower()
    _, options = android.service()
    assert 2900 <= ids.getint(section, "value") <= 2999
    assert options["user"][0] == options["group"][0] == user
    (lines,) = [lines for heading, lines in android.sections() if heading[1] == "post-fs-data"]
    assert lines == [
        ["mkdir", str(Path(flag("--model")).parent), "0750", "root", user],
        ["mkdir", flag("--cache-dir"), "0700", user, user],
    ]
    script = (PROJECT / "packaging/android/push_model.sh").read_text()
    assert f"data={lines[0][1]}\n" in script
    assert f"root:{user} " in script


def test_the_rc_file_the_script_and_the_docs_use_exactly_the_labelled_properties():
    labelled = set(contexts("property_contexts"))
    assert set(PROPERTY.findall(android.INIT_RC.read_text())) == labelled
    for path in ("packaging/android/push_model.sh", "docs/android.md"):
        assert set(PROPERTY.findall((PROJECT / path).read_text())) <= labelled


def test_the_service_is_off_until_enabled_and_booted():
    assert "disabled" in android.service()[1]
    assert commands_after(BOOTED) == commands_after((ENABLE, "1")) == []
    assert commands_after((ENABLE, "1"), BOOTED) == [["start", "rkllm_server"]]
    assert commands_after(BOOTED, (ENABLE, "1"), (ENABLE, "0"))[1:] == [["stop", "rkllm_server"]]


def test_a_chosen_model_is_used_without_starting_a_stopped_service():
    path = "/data/vendor/rkllm/a/b.rkllm"
    assert flag("--model", {"vendor.rkllm.model_path": path}) == path
    assert commands_after(("persist.vendor.rkllm.model_path", path)) == [
        ["setprop", "vendor.rkllm.model_path", path],
        ["restart", "--only-if-running", "rkllm_server"],
    ]


def test_unpinning_touches_the_clocks_that_were_pinned_and_no_others():
    assert commands_after((PIN, "0"), BOOTED) == []
    writes = [line for line in commands_after((PIN, "1"), BOOTED, (PIN, "0")) if line[0] == "write"]
    pinned = [node for _, node, governor in writes if governor == "performance"]
    assert len(pinned) >= 3
    assert pinned == [node for _, node, governor in writes if governor != "performance"]


def test_the_makefiles_install_all_that_the_service_names(make):
    blueprint = (MODULE / "Android.bp").read_text()
    (name,) = re.findall(r'name: "(\w+)"', blueprint)
    assert make("PRODUCT_PACKAGES") == [name]
    installed = {"/" + pair.split(":")[1] for pair in make("PRODUCT_COPY_FILES")}
    installed |= {f"/vendor/bin/{name}", "/vendor/rkllm/so"}
    assert {word for word in android.service()[0] if word.startswith("/vendor")} <= installed
    assert make("BOARD_VENDOR_SEPOLICY_DIRS") == ["vendor/rkllm_server/sepolicy"]
    assert make("TARGET_FS_CONFIG_GEN") == ["vendor/rkllm_server/config.fs"]


def test_a_product_without_the_runtime_is_told_which_build_to_add(make, tmp_path):
    (tmp_path / "vendor/rkllm_server/vendor/rkllm/so/librkllmrt.so").unlink()
    assert "Linux aarch64 build" in make("PRODUCT_PACKAGES")
