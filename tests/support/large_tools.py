"""A smart home's tools, as many and as wordy as real clients send."""

THINGS = (
    "lamp",
    "blind",
    "heater",
    "fan",
    "speaker",
    "sprinkler",
    "kettle",
    "gate",
    "radio",
    "oven",
)
ROOMS = ("hall", "study", "attic", "porch", "cellar", "nursery")
ACTIONS = {"start": "Starts", "stop": "Stops", "adjust": "Adjusts"}
HOUSE = "You look after a house. It has:\n" + "\n".join(
    f"- a {thing} in the {room}" for room in ROOMS for thing in THINGS
)


def home_tools(count=30, wordiness=0):
    """At 30 the JSON outgrows a context of 4,096. `wordiness` adds a sentence to each text."""
    more = " Use it only when somebody who lives here has clearly asked for that." * wordiness
    tools = []
    for number in range(count):
        action = list(ACTIONS)[number % 3]
        thing = THINGS[number // 3 % len(THINGS)]
        properties = {
            "name": {"type": "string", "description": f"Which one, e.g. Big {thing}.{more}"},
            "room": {"type": "string", "enum": list(ROOMS)},
            "floor": {"type": "string"},
            "level": {"type": "integer", "minimum": 0, "maximum": 100, "description": "Percent"},
            "tags": {"type": "array", "items": {"type": "string"}},
        }
        function = {
            "name": f"home{number // 30 or ''}__{action}_{thing}",
            "description": f"{ACTIONS[action]} a {thing}. It acts at once.{more}",
            "parameters": {
                "type": "object",
                "properties": properties,
                "additionalProperties": False,
            },
        }
        tools.append({"type": "function", "function": function})
    return tools
