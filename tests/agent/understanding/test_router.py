import pytest

from rkagent_server.agent.tools.demo import DemoDevice
from rkagent_server.agent.tools.device import device_tools
from rkagent_server.agent.tools.registry import Entry, object_schema
from rkagent_server.agent.tools.shell import shell_tool
from rkagent_server.agent.understanding.router import Router
from tests.agent.harness import custom_tool
from tests.agent.routing_score import COMMANDS, HELD_OUT, SENTENCES, judge, route

READS = ["get_volume", "get_battery", "shell"]


def router(*extra):
    return Router([*device_tools(DemoDevice().abilities()), shell_tool(), *extra])


def names(entries):
    return [entry.name for entry in entries]


@pytest.mark.parametrize(("path", "share"), [(COMMANDS, 0.98), (SENTENCES, 0.96), (HELD_OUT, 0.88)])
def test_most_sentences_are_routed_right(path, share):
    verdicts = [right for *_, right in judge(path)]
    assert sum(verdicts) >= share * len(verdicts)


def test_there_are_few_groups_and_none_has_more_than_ten_tools():
    groups = {tuple(tools) for path in (COMMANDS, SENTENCES) for _, _, tools, _ in judge(path)}
    assert max(map(len, groups)) == 10
    assert len(groups) <= 7


@pytest.mark.parametrize("sentence", ["zxqv", "那个东西咋样了", "Is the sound on?"])
def test_doubt_and_questions_about_state_get_only_reads(sentence):
    assert route(sentence) == READS


@pytest.mark.parametrize("sentence", ["How much memory is free?", "Is Wi-Fi on?", "蓝牙打开了吗"])
def test_what_only_a_command_can_tell_gets_the_shell_alone(sentence):
    assert route(sentence) == ["shell"]


def test_a_question_followed_by_an_order_gets_the_switch():
    assert "wifi_toggle" in route("Is Wi-Fi on? If not, turn it on")


@pytest.mark.parametrize("sentence", ["Do not turn off the wifi", "别关蓝牙"])
def test_a_prohibition_gets_no_tools(sentence):
    assert route(sentence) == []


def test_open_app_is_shown_only_with_a_package_name():
    assert "open_app" not in route("Open the camera")
    assert "open_app" in route("Open com.android.camera")


def test_full_width_and_traditional_characters_are_understood():
    assert "wifi_toggle" in route("關閉ＷｉＦｉ")


def test_a_follow_up_gets_the_tools_of_the_request_before():
    session = router(custom_tool("weather", str))
    assert names(session.route("Weather in Paris?")) == ["weather"]
    assert session.route("Thanks!") == []
    assert names(session.route("And in Rome?")) == ["weather"]


def test_a_tool_with_no_keywords_is_known_by_its_name_and_description():
    pump = Entry("water_plants", "给花浇水", object_schema(), None, group="garden")
    for sentence in ("Please water the plants", "该浇水了"):
        assert names(router(pump).route(sentence)) == ["water_plants"]


def test_the_named_tool_of_a_large_file_is_among_the_ten():
    tools = [custom_tool(f"relay{letter}", str) for letter in "abcdefghijklmnop"]
    chosen = names(router(*tools).route("switch relayp"))
    assert (len(chosen), chosen[-1]) == (10, "relayp")


def test_a_machine_with_no_device_tools_is_offered_its_reads():
    assert names(Router([shell_tool()]).route("Set the brightness to 5")) == ["shell"]
