"""The words and turns of phrase that the router knows, in English and Chinese.

Sentences are matched after `normalise`: in lower case, and in simplified characters.
"""

import re
import unicodedata

_SIMPLIFIED = str.maketrans(
    "開關閉調設網絡線藍聲靜電腦螢記憶體盤碟溫熱負載處機統進務啟動應軟頁麼嗎幾個還連斷訊號"
    "請幫謝講話寫譯為誰緊點時間現這說紹釋測暫聽見樂視覽圖曆鐘計預擾氣儲餘運隻嗎裡臺續",
    "开关闭调设网络线蓝声静电脑萤记忆体盘碟温热负载处机统进务启动应软页么吗几个还连断讯号"
    "请帮谢讲话写译为谁紧点时间现这说绍释测暂听见乐视览图历钟计预扰气储余运只吗里台续",
)


def normalise(sentence: str) -> str:
    text = unicodedata.normalize("NFKC", sentence).casefold().translate(_SIMPLIFIED)
    return " ".join(text.replace("’", "'").replace("\u2011", "-").split())


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in re.split(r"[,\n]", text) if word.strip())


def _pattern(*alternatives: str) -> re.Pattern[str]:
    # ASCII, so that \b falls between a Chinese character and a Latin one.
    return re.compile("|".join(alternatives), re.ASCII)


DEVICE_KEYWORDS = {
    "set_brightness": _words(
        """brightness, bright, brighter, brighten, brightest, dim, dimmer, dimmed, dark, darker
        darken, backlight, screen, display, glare, blinding, luminosity, my eyes, can't see
        barely see, hardly see, light it, lighter
        亮度, 背光, 屏幕, 萤幕, 显示屏, 调亮, 调暗, 变亮, 变暗, 太亮, 太暗, 太黑, 最亮, 最暗
        亮一, 暗一, 亮点, 暗点, 亮些, 暗些, 有点亮, 有点暗, 好暗, 好亮, 刺眼, 晃眼, 看不清"""
    ),
    "set_volume": _words(
        """volume, vol, sound, audio, speaker, loud, louder, loudness, quiet, quieter, softer, mute
        muted, unmute, silence, silent, noisy, can't hear, cannot hear, barely hear, hardly hear
        shh, hush, my ears, it up, it down
        音量, 声音, 静音, 大声, 小声, 出声, 没声, 点声, 吵, 太响, 喇叭, 扬声器, 音响, 听不清
        听不见, 听不到, 安静, 消音"""
    ),
    "get_volume": _words(
        "volume, vol, loud, mute, muted, sound, audio, speaker, 音量, 声音, 静音, 喇叭"
    ),
    "get_battery": _words(
        """battery, batteries, charge, charging, charged, charger, juice, power left, power level
        much power, plugged in
        电量, 电池, 充电, 多少电, 没电, 有电, 剩电, 的电, 格电, 续航, 电够, 电还"""
    ),
    "wifi_toggle": _words(
        """wifi, wi-fi, wi fi, wlan, wireless
        无线, 联网, 断网, 开网, 关网, 断开网络, 关闭网络, 打开网络"""
    ),
    "bluetooth_toggle": _words("bluetooth, blue tooth, bt, 蓝牙"),
    "open_settings": _words(
        "settings, preferences, control panel, configuration, 设置, 设定, 控制面板"
    ),
    "go_home": _words(
        """home, homescreen, homepage, desktop, launcher, main screen, main menu, start screen
        minimise, minimize, navigation, 主页, 主屏, 桌面, 首页, 界面, 主画面, 主菜单, 最小化"""
    ),
    "go_back": _words(
        """back, backward, previous, page, last screen, return
        返回, 后退, 退回, 回退, 回去, 退一, 上一页, 上一级, 上一步, 上一个, 上一层, 前一页
        页面, 退出"""
    ),
    "open_app_by_name": _words(
        """app, application, camera, browser, calculator, gallery, photo, selfie, file manager
        take a picture, terminal, youtube, spotify, netflix, chrome, firefox, gmail, whatsapp
        telegram, wechat, tiktok, instagram, vlc, kodi
        应用, 软件, 相机, 浏览器, 计算器, 相册, 图库, 文件管理, 播放器, 拍照, 拍张, 拍个, 终端
        微信, 支付宝, 抖音, 淘宝, 京东, 微博, 小红书, 哔哩哔哩, b站, 网易云, 高德, 美团"""
    ),
    "open_app": (),
}

MACHINE_KEYWORDS = _words(
    """memory, mem, ram, swap, disk, storage, space, drive, ssd, emmc, sd card, partition, mount
    filesystem, file system, inode, cpu, processor, core, gpu, npu, soc, chip, load, uptime
    temperature, temp, thermal, hot, warm, overheat, fan, throttling, network, internet, ip
    ipv4, ipv6, online, offline, ethernet, interface, gateway, dns, mac address, port, connected
    connection, ping, hostname, kernel, os, operating system, distro, linux, architecture
    process, service, usb, file, folder, directory, log, logged in, command, shell, reboot
    restart, shut down, shutdown, time is it, the time, current time, system, machine, board
    device, computer, slow, laggy, sluggish, signal, installed
    内存, 记忆体, 运存, 交换, 磁盘, 磁碟, 硬盘, 硬碟, 存储, 储存, 空间, 容量, 分区, 挂载
    处理器, 几核, 核心, 芯片, 负载, 占用, 使用率, 温度, 多少度, 几度, 发热, 烫, 过热, 散热
    风扇, 频率, 网络, 网路, 网速, 网卡, 网口, 网关, 网线, 上网, 有网, 没网, 地址, 端口, 主机
    内核, 系统, 架构, 进程, 服务, 文件, 目录, 日志, 命令, 重启, 关机, 开机, 运行了, 几点
    时间, 设备, 机器, 板子, 开发板, 电脑, 本机, 卡顿, 很卡, 好卡, 么卡
        放得下, 存得下, 装得下, 信号, 安装"""
)

# Keywords that everyday talk also uses. They count for less than "Bluetooth" or "CPU".
EVERYDAY = _pattern(
    r"\b(bright|dark|light|sound|quiet|silen|charge|juice|home|back|page|return|photo|space|core"
    r"|drive|load|temp|hot|warm|fan|port|service|system|board|chip|time)\w*",
    "温度|多少度|几度|烫|空间|容量|核心|地址|系统|时间|几点|服务|频率|安静|吵|回去|机器人",
)

PACKAGE = _pattern(r"\b(?!www\.)[a-z][a-z0-9_]+(\.[a-z][a-z0-9_]*){2,}", r"\b(com|org)\.[a-z]\w+")

_LEAD_IN = r"(?:^|[,.;!?] ?|\b(?:and|then|please|pls|kindly|just|now|you|to|let's|hey|ok|okay) )"
LAUNCH = _pattern(
    _LEAD_IN + r"(open|launch|start|run|(fire|bring|pull|boot|load|call) up|switch to|go to"
    r"|take me to|jump to|navigate to)\b",
    "打开|启动|开启|运行(?!了|多|时|着|状|情|中)|进入|切换到|切到|调出|开一?下|开个|点开|跳转",
    "我[要想]用",
)
COMMAND = _pattern(
    _LEAD_IN + r"(set|turn|switch|change|make|put|adjust|raise|lower|increase|decrease|reduce"
    r"|boost|bump|crank|pump|drop|bring|max|dim|brighten|darken|mute|unmute|silence|enable|disable"
    r"|activate|deactivate|toggle|connect|disconnect|kill|cut|shut|stop|close|go|return|take me"
    r"|head|navigate|press|hit|exit|leave|open|launch|start)\b",
    r"调(?!查|研)|设[为成到]|设[置定][为成到]|改[为成到]|[开关加减降升提拉][到大小高低满]",
    r"关[掉闭上了]|打开|开启|启用|禁用|停用|断开|开一?下|关一?下|连上|连接|返回|回到|退回|后退",
    r"[大小亮暗高低]一?[点些]|^(请|帮我|给我|麻烦)?[把将开关](?!于)",
)
# "Don't touch the volume" names a tool in order to rule it out.
FORBIDDING = _pattern(
    r"\b(don't|dont|do not|never|no need to|without) (\w+ )?(change|touch|set|turn|switch|open"
    r"|adjust|disabl|enabl|rais|lower|mut|launch|go|do|run|use|chang)\w*",
    r"(不要|别|不用|不必|无需|不许|不准)[再去]?(帮我|给我)?(把.{1,8})?(调|改|动|碰|设|打开|开|关|启)",
)
# Names a level to reach, or grumbles about the present one: either way, a change is wanted.
TARGET = _pattern(
    r"\b(to|at) (\d|max|min|full|half|zero)",
    r"[到为成至] ?(\d|最|[零一二两三四五六七八九十百](?!个))",
)
COMPLAINT = _pattern(
    r"\b(too|can't|cannot|barely|need|want|please|no|on|off|up|down)\b|\d",
    r"太|不清|不见|有点|[要想]",
)
# Asks how something stands, although it may hold a word like "on" or "打开".
STATE_QUESTION = _pattern(
    r"^(is|are|was|am|has|have|did|does|do (i|we))\b(?! it possible)",
    r"^(what|which)\b(?! about)|^how's",
    r"^how (much|many|loud|bright|high|low|full|long|strong|good|fast|is)\b",
    r"\b(status|check|tell me|whether)\b",
    r"多少|多大|多高|多亮|多久|哪个|是否|是不是|有没有|了[吗没么]|着[吗没呢]|状态|怎么样",
    r"查[看询一下]|还剩|还有.*[吗么]",
)
QUESTION = _pattern(
    r"[?]|\b(what|what's|whats|which|how|where|when|any|show|list|check|tell|give|report|read)\b",
    r"^(is|are|am|do|does|did|has|have|can|could|will)\b",
    r"吗|呢|多少|几|什么|啥|哪|怎|如何|是否|有没有|是不是|够不够|多[大高久长热]|查|看[看一下]",
    "显示|列出|告诉",
)
THIS_MACHINE = _pattern(
    r"\b(my|this|our|your|the) (\w+ )?(device|board|machine|computer|system|box|phone|tablet"
    r"|laptop|pc|server|disk|cpu|ram|ip|network|connection|screen|battery|wi-?fi|bluetooth|fan)\b",
    r"\b(current|currently|right now|left|remaining|available|usage|in use|free|running)\b",
    r"这[台块部]|本机|我的|当前|目前|现在|剩|可用|占用|使用率|设备|板子",
)
# General knowledge and writing, even when the subject is Bluetooth or memory.
KNOWLEDGE = _pattern(
    r"\bwhat (is|are|'s) an? |\bwhat's an? |\bwhat does .* (mean|stand for|do)\b",
    r"^what( is|'s| are) (?!the\b|my\b|your\b|\w+(ing|ed)\b)(?!.*\b(level|status|temp\w*|uptime)\b)"
    r"[\w-]+( [\w-]+)?[?.]?$",
    r"\bhow (does|do|did) .* work|\bhow (do|can|should) (i|you|people|we)\b|\bhow to\b",
    r"\b(difference|differences) between\b|\b(meaning|definition|history|capital|origin) of\b",
    r"\btell me (something|an? )|\bin (french|spanish|german|chinese|english|japanese)\b",
    r"\b(of|does|do) an? [a-z]+|\b(name|used|good) for\b|^(is|can) an? |\bbright idea",
    r"\b(explain|define|translate|write|compose|summari[sz]e|recommend|suggest|invented"
    r"|joke|story|sing|poem|riddle|haiku|recipe|fun fact|advice|tips?|spell|synonym)\b",
    r"什么是|什么叫|啥是|什么意思|是什么东西|区别|原理|解释|介绍|翻译|怎么[说做写读学]",
    r"[讲说编写唱作][一几]?[个首段篇句封]|笑话|故事|诗|谜语|推荐|建议|首都|发明|历史|作用",
    r"^(?!.*(地址|版本|名|型号|状态|ip|架构|温度)).{1,12}是(什么|啥|干什么的|做什么的)[?。呀啊]*$",
)
# Usually about the world, but "why is the disk full?" is not.
WHY = _pattern(r"^(who|why|when (did|was|were))\b|\btell me (about|why)\b|为什么|为啥|谁")
CURIOSITY = _pattern(
    WHY.pattern,
    r"^where (is|are|was|did)\b|\bdescribe\b|^(what|which)\b.*\bthe \w{3,}est\b",
    r"^how (far|tall|deep|old|wide|heavy)\b|\b(which|what) (team|sport|colou?r|food|word)\b",
    r"最[高长深远古早好][的老]|有多[高长远深宽重]|在哪[里儿个]|哪一?年|多少[人岁年米]|公里|想家",
    r"\b(weather|rain|snow|outside|sun|moon|stars?|planets?|earth|universe|ocean|river|mountain"
    r"|country|city|world|population|human|people|animals?|water|light|cook|eat|dinner|lunch|dog"
    r"|cat|movie|film|book|song|language|year|war|friend|mother|father|family)s?\b",
    r"如何(?![?了]|$)|天气|下雨|下雪|外面|太阳|月亮|月球|星星|[行恒火]星|地球|宇宙",
    "世界|国家|城市|人口|人类|动物|水的|光速|吃|电影|小说|本书|一年|朝代|周末|旅游|朋友|好玩",
)
SMALL_TALK = _pattern(
    r"\b(hi|hello|hey|hiya|howdy|yo|greetings|thanks?|thx|cheers|bye|goodbye|sorry|lol|haha)\b",
    r"\bgood ?(morning|afternoon|evening|night|job|day)\b|\b(see you|well done|never mind)\b",
    r"\bhow('s| is| are| was| have) (you|it going|things|life|your day)\b|\bwhat's (up|new)\b",
    r"\b(are you|you are|you're|do you|can you do|about you|yourself|your (name|favou?rite))\b",
    r"\b(nice|pleased|glad) to\b|\bhappy \w+|^(ok|okay|yes|no|sure|cool|great|nice|wow)\W*$",
    r"\bi('m| am| feel| felt| love| like| hate| had| miss| think| just| was| went| got)\b",
    r"\d ?([-+*/x×÷^]|plus|minus|times|divided by|(%|percent) of|加|减|乘以?|除以?) ?\d",
    r"square root|平方|[一二三四五六七八九十百](加|减|乘|除)以?[一二三四五六七八九十百]",
    r"^(morning|evening|night|sup|awesome|perfect|早[啊呀]?)\W*$|^(that|this) (was|is) \w+\W*$",
    r"[加减乘除].{1,8}等于|你好|您好|嗨|哈[喽啰罗哈]|早上好|早安|[上中下]午好|晚上好|晚安|在吗",
    r"谢|辛苦|再见|拜拜|对不起|抱歉|聊|快乐|心情|开心|难过|高兴|喜欢|[好很太]累|^我(刚|今天|昨天)",
    r"你(是|叫|会|能做|能干|觉得|几岁|多大|真|今天|最近|有什么)",
    r"^(好的?|嗯+|哦+|行|是的|不用了?|没事了?)\W*$",
)
# Leans on the request before it.
FOLLOW_UP = _pattern(
    r"\b(again|more|less|higher|lower|bit|undo|same|instead|too much)\b",
    r"\b(it|that) (on|off|up|down|to)\b|^(and|now|what about|how about|make it|actually|no,)\b",
    r"^\W*\d+\W*$|再|还是|改[成为到回]|换成|恢复|撤销|一点|它|^那|呢\W*$",
)
CLAUSE_BREAK = _pattern(r"[,;?!。]|\. |\b(?:and|then|but)\b|然后|并且?|但是?|顺便")
