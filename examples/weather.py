"""Weather over HTTP, from Open-Meteo, which needs no key.

    rkagent ask --tools examples/weather.py "What is the weather in Shenzhen?"

Set WEATHER_URL to use a server of your own with the same two routes.
"""

import os
from typing import Annotated, Any

import httpx
from pydantic import Field

from rkagent_server.agent import ToolError, tool

PLACES_URL = os.environ.get("WEATHER_URL", "https://geocoding-api.open-meteo.com") + "/v1/search"
FORECAST_URL = os.environ.get("WEATHER_URL", "https://api.open-meteo.com") + "/v1/forecast"
# WMO weather codes: each entry holds up to the next one.
SKIES = {
    0: "clear",
    2: "cloudy",
    45: "fog",
    51: "drizzle",
    61: "rain",
    71: "snow",
    80: "showers",
    85: "snow showers",
    95: "thunderstorm",
}


# A read runs without asking. With `network`, it still asks once the model has seen a tool's
# output, which could otherwise be carried away in `city`.
@tool(
    risk="read",
    network=True,
    timeout=10,
    keywords=["weather", "forecast", "rain", "snow", "umbrella", "天气", "下雨", "下雪", "气温"],
)
async def get_weather(city: Annotated[str, Field(min_length=1, max_length=80)]) -> str:
    """Read the current weather in a city."""
    search = {"name": city, "count": 1, "language": "en" if city.isascii() else "zh"}
    if not (places := (await fetch(PLACES_URL, search)).get("results")):
        raise ToolError("not_found", "No such city. Try its English name.")
    place = places[0]
    where = {"latitude": place["latitude"], "longitude": place["longitude"]}
    now = (await fetch(FORECAST_URL, where | {"current": "temperature_2m,weather_code"}))["current"]
    sky = SKIES[max(code for code in SKIES if code <= now["weather_code"])]
    return f"{place['name']}: {now['temperature_2m']} °C, {sky}"


async def fetch(url: str, query: dict[str, Any]) -> Any:
    try:
        async with httpx.AsyncClient() as http:
            return (await http.get(url, params=query)).raise_for_status().json()
    except httpx.HTTPError:
        raise ToolError("unreachable", "The weather service did not answer.") from None
