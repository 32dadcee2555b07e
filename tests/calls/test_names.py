import pytest

from rkagent_server.calls.names import closest_name


@pytest.mark.parametrize(
    ("written", "offered"),
    [
        ("SetBrightness", "set_brightness"),
        ("setbrightness", "set_brightness"),
        ("set_brigthness", "set_brightness"),
        ("set_brightnes", "set_brightness"),
        ("set_lampp", "set_lamp"),
        ("wifi_togle", "wifi_toggle"),
        ("TurnOn", "intent__TurnOn"),
        ("turn_on", "home.lights.TurnOn"),
        ("math.factorial", "math_factorial"),
    ],
)
def test_a_slip_is_matched(written, offered):
    assert closest_name(written, [offered, "other"]) == offered


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("get_fan", "set_fan"),
        ("lock_door", "unlock_door"),
        ("enable_wifi", "unable_wifi"),
        ("upload_file", "unload_file"),
        ("set_time", "set_timer"),
        ("delete_record", "delete_records"),
        ("relay1_on", "relay2_on"),
        ("relay1_on", "relay11_on"),
        ("turn_on", "turn_off"),
        ("set_lamp", "set_ramp"),
        ("change_car", "charge_car"),
        ("wifi_status", "wifi_toggle"),
        ("delete_contact", "delete_contract"),
        ("set_local", "set_locale"),
        ("start_trial", "start_trail"),
        ("find_desert", "find_dessert"),
        ("send_complement", "send_compliment"),
        ("relay_1_2", "relay_12"),
        ("temp+", "temp-"),
        ("disturb", "do_not_disturb"),
        ("mail__delete", "files__delete"),
        ("打开灯", "关闭灯"),
    ],
)
def test_another_word_is_not(one, other):
    assert closest_name(one, [other]) is None and closest_name(other, [one]) is None


def test_a_name_that_two_tools_could_mean_is_neither():
    assert closest_name("SETFAN", ["set_fan", "setFan"]) is None
    assert closest_name("delete", ["mail__delete", "files.delete"]) is None
