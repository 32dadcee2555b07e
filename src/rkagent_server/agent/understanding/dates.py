"""The day and the time that some words name. A small model cannot do these sums."""

from datetime import date, datetime, time, timedelta

from rkagent_server.agent.understanding.clauses import Clause

_DAY = 24 * 60  # minutes
_EARLIEST_UNSAID_MORNING = 7  # "at 3" is in the afternoon, and "at 9" in the morning


def day_in(clause: Clause, today: date) -> date | None:
    try:
        return _day(clause, today)
    except (ValueError, OverflowError):  # such as February 30th
        return None


def moment_in(clause: Clause, now: datetime, otherwise: date | None = None) -> datetime | None:
    """A time with no day is on the day `otherwise`, or else is the next such time."""
    if (clock := _clock(clause)) is None:
        minutes = _span(clause)
        is_soon = minutes is not None and minutes < _DAY
        return now + timedelta(minutes=minutes) if minutes and is_soon else None
    day = day_in(clause, now.date())
    if day is None and clause.has("date", "month", "month_mark", "ordinal"):
        return None
    day = day or otherwise
    moment = datetime.combine(day or now.date(), time()) + timedelta(minutes=clock)
    return moment + timedelta(days=1) if day is None and moment < now else moment


def _day(clause: Clause, today: date) -> date | None:
    if written := clause.value("date"):
        return date.fromisoformat(f"{written:08.0f}")
    if numbered := _numbered_day(clause, today):
        return numbered
    if (ahead := clause.value("day")) is not None:
        return today + timedelta(days=ahead)
    if places := clause.places("weekday"):
        gap = clause.words[places[0]].tags["weekday"] - today.weekday()
        if clause.at(places[0] - 1, "week") or clause.at(places[0] + 1, "week"):
            return today + timedelta(days=gap + 7)
        return today + timedelta(days=gap % 7 or 7 * clause.at(places[0] - 1, "next"))
    minutes = _span(clause)
    return today + timedelta(days=minutes // _DAY) if minutes and minutes >= _DAY else None


def _numbered_day(clause: Clause, today: date) -> date | None:
    month = day = None
    for place in clause.places("number"):
        number = int(clause.words[place].tags["number"])
        beside = [at for at in (place - 1, place + 1, place + 3) if clause.at(at, "month")]
        if clause.at(place + 1, "month_mark"):
            month = number
        elif clause.at(place + 1, "oclock", "minutes"):
            continue
        elif day is None and (beside or clause.at(place + 1, "ordinal")):
            day = number
            month = int(clause.words[beside[0]].tags["month"]) if beside else month
    if day is None:
        return None
    if month:
        return date(today.year + ((month, day) < (today.month, today.day)), month, day)
    years, month = divmod(today.month - (day >= today.day), 12)
    return date(today.year + years, month + 1, day)


def _span(clause: Clause) -> float | None:
    """The minutes in "in two hours" and 三天后."""
    total = 0.0
    for place in clause.places("minutes"):
        unit, counted = clause.words[place].tags["minutes"], clause.at(place - 1, "number")
        starts = place - 1 if counted else place
        if clause.has("hence") and not clause.at(starts - 1, "for"):
            count = clause.words[starts].tags["number"] if counted else clause.at(place, "whole")
            total += count * unit
    return total or None


def _clock(clause: Clause) -> float | None:
    """Minutes after midnight."""
    if (found := _hour_and_minute(clause)) is None:
        return None
    hour, minute = found
    if hour > 24 or minute > 59:
        return None
    halves = [word.tags["hours"] for word in clause.words if word.has("hours")]
    if halves and hour <= 12:
        is_late_morning = clause.has("hour") and hour > 10  # 中午十一点, and noon itself
        is_midnight = hour == 12 and halves[-1] and clause.has("night")
        hour = 24 if is_midnight else hour if is_late_morning else hour % 12 + halves[-1]
    elif 0 < hour < _EARLIEST_UNSAID_MORNING:
        hour += 12
    return hour * 60 + minute


def _hour_and_minute(clause: Clause) -> tuple[float, float] | None:
    if (written := clause.value("clock")) is not None:
        return divmod(written, 60)
    for place, word in enumerate(clause.words):
        after_a_day = clause.at(place - 1, "hours", "day", "weekday", "ordinal")
        if word.has("hour_after_day") and after_a_day:
            return word.tags["hour_after_day"], _minute(clause, place)
        is_counted = clause.at(place + 1, "minutes", "ordinal", "month", "month_mark", "percent")
        is_hour = clause.at(place + 1, "oclock") or clause.at(place - 1, "at", "past")
        is_hour |= clause.at(place + 1, "number") and clause.at(place + 2, "oclock")
        if word.has("number") and is_hour and not is_counted:
            return word.tags["number"], _minute(clause, place)
    hour = clause.value("hour")
    return None if hour is None else (hour, 0)


def _minute(clause: Clause, hour: int) -> float:
    after = hour + 1 + clause.at(hour + 1, "oclock")
    for place, tag in ((hour - 1, "past"), (after, "past"), (after, "number")):
        if clause.at(place, tag):
            return clause.words[place].tags[tag]
    return 0
