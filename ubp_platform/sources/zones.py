"""Times that end in a zone's abbreviation, such as PST."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

from ubp_platform.warehouse.models import literal

# An abbreviation that has one meaning among these is read in any shop. CST and IST have several.
COMMON_ZONES = (
    *("America/Los_Angeles", "America/Denver", "America/Chicago", "America/New_York", "America/Anchorage"),
    *("America/Halifax", "Pacific/Honolulu", "Europe/London", "Europe/Dublin", "Europe/Lisbon", "Europe/Berlin"),
    *("Europe/Athens", "Europe/Moscow", "Africa/Johannesburg", "Asia/Jerusalem", "Asia/Kolkata", "Asia/Shanghai"),
    *("Asia/Hong_Kong", "Asia/Tokyo", "Asia/Seoul", "Australia/Sydney", "Australia/Adelaide", "Australia/Perth"),
    "Pacific/Auckland",
)
ABBREVIATION = r":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])? ([A-Z]{1,4}T|MSK|UTC)(?: \d{4})?$"


@cache
def abbreviations(zone: str) -> dict[str, str]:
    """Each with its offset. One that names no season, such as PT, has none: it is the wall clock."""
    seasons = (datetime(2024, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    found = {f"{time:%Z}": f"{time:%z}" for time in seasons}
    return found | {name[0] + "T": "" for name in found if len(name) == 3 and name.endswith("DT")}


def zones_with(written: set[str]) -> list[str]:
    """The common zones that a log with these abbreviations may be of: one for each way of reading them."""
    fitting = [zone for zone in COMMON_ZONES if written <= set(abbreviations(zone))]
    return list({tuple(map(abbreviations(zone).get, sorted(written))): zone for zone in fitting[::-1]}.values())[::-1]


def with_offset(text: str, zone: str) -> str:
    """The SQL of a time whose abbreviation, if it is known, has become an offset."""
    meanings = {(name, offset) for each in COMMON_ZONES for name, offset in abbreviations(each).items() if offset}
    offsets = {name: offset for name, offset in meanings if sum(name == other for other, _ in meanings) == 1}
    offsets["UTC"] = "+0000"
    cases = (
        f"when {literal(name)} then {literal(offset)}"
        for name, offset in sorted((offsets | abbreviations(zone)).items())
    )
    offset = f"case regexp_extract({text}, '{ABBREVIATION}', 1) {' '.join(cases)} end"
    return f"coalesce(rtrim({without_abbreviation(text)} || ' ' || {offset}), {text})"


def without_abbreviation(text: str) -> str:
    # Java and `date` put the year last: Mon Jan 01 09:30:00 PST 2024.
    bare = rf"regexp_replace(regexp_replace({text}, '(\S+) \w+ (\d{{4}})$', '\2 \1 -'), ' \S+$', '')"
    return f"if(regexp_matches({text}, '{ABBREVIATION}'), {bare}, {text})"
