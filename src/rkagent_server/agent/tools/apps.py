"""Common apps by the names that people say, and finding one app among those installed."""

import re
from collections.abc import Iterable, Mapping

from rkagent_server.agent.tools.registry import ToolError
from rkagent_server.agent.understanding.vocabulary import normalise

# The first name of each is the one that packages and desktop entries tend to use.
_SYNONYMS = (
    ("camera", "相机", "照相机", "摄像头"),
    ("browser", "web browser", "internet", "浏览器"),
    ("calculator", "计算器"),
    ("calendar", "日历"),
    ("clock", "deskclock", "alarm", "时钟", "闹钟"),
    ("gallery", "gallery3d", "photos", "相册", "图库", "照片"),
    ("music", "music player", "音乐", "音乐播放器"),
    ("files", "file manager", "documentsui", "文件", "文件管理", "文件管理器"),
    ("settings", "设置", "系统设置"),
    ("contacts", "联系人", "通讯录"),
    ("maps", "map", "地图"),
    ("email", "mail", "邮件", "邮箱"),
    ("messages", "messaging", "短信", "信息"),
    ("terminal", "终端"),
    ("com.tencent.mm", "wechat", "微信"),
    ("com.eg.android.AlipayGphone", "alipay", "支付宝"),
    ("com.ss.android.ugc.aweme", "douyin", "抖音"),
    ("tv.danmaku.bili", "bilibili", "哔哩哔哩", "b站"),
    ("com.netease.cloudmusic", "网易云音乐", "网易云"),
    ("com.autonavi.minimap", "amap", "高德地图", "高德"),
    ("com.taobao.taobao", "taobao", "淘宝"),
    ("com.tencent.mobileqq", "qq"),
)


def find_app(said: str, installed: Mapping[str, Iterable[str]]) -> str:
    """The id of the one app that goes by this name. A near miss is never opened on a guess."""
    wanted = _fold(said)
    names = {app: {_fold(name) for name in (app, *each)} for app, each in installed.items()}
    synonyms = next((set(map(_fold, row)) for row in _SYNONYMS if wanted in map(_fold, row)), set())
    exactly = [app for app in names if wanted in names[app]]
    by_synonym = [app for app in names if synonyms & names[app]]
    by_word = [app for app in names if any(wanted in name.split() for name in names[app])]
    matches = exactly or by_synonym or by_word
    if not wanted or not matches:
        raise ToolError("not_found", "No installed app has that name.")
    if len(matches) > 1:
        raise ToolError("ambiguous", f"Ask which one is meant: {', '.join(sorted(matches)[:5])}")
    return matches[0]


def _fold(name: str) -> str:
    return re.sub(r"^the |( app| application|(?<=[^a-z])app|(?<=.)应用)$", "", normalise(name))
