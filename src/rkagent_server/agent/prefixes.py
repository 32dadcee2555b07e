"""The starts of the agent's prompts, as requests that a daemon's --preload can prepare."""

from rkagent_server.agent import prompts
from rkagent_server.agent.loop import Agent
from rkagent_server.agent.model import request_body
from rkagent_server.values.conversation import Json, Message
from rkagent_server.values.limits import PRELOADED_REQUESTS

# A change, a read, and a question about the machine: the commonest first. Which tools each gets is
# left to the router, so the prefixes cannot drift from the real ones.
_USUAL_REQUESTS = ("Set the volume to 50", "What is the volume?", "How much memory is free?")


async def usual_prefixes(agent: Agent) -> list[Json]:
    """A request for each set of tools that a usual sentence, or a user's own tool, is given."""
    own = [entry.description for entry in agent.router.own_tools]
    bodies: list[Json] = []
    for sentence in (*_USUAL_REQUESTS, *own):
        agent.forget()
        tools = [prompts.tool_definition(e) for e in (await agent.router.plan(sentence)).tools]
        messages = [Message("system", prompts.WITH_TOOLS), Message("user", "Hello")]
        body = request_body("", messages, tools, agent.settings)
        if tools and body not in bodies:
            bodies.append(body)
    return bodies[:PRELOADED_REQUESTS]
