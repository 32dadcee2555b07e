"""Whether the daemon's port is free, or held by the daemon itself."""

import asyncio
import errno
import socket
from typing import Any
from urllib.parse import urlsplit

from rkagent_server.client import http
from rkagent_server.client.bodies import parse_object
from rkagent_server.doctor.finding import Finding, failure, passed

LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
ANSWER_SECONDS = 5
LONGEST_ANSWER = 1 << 16


def check_port(host: str, port: int) -> tuple[Finding, bool]:
    """Check the port, and tell whether a daemon there holds a model in memory."""
    is_ipv6 = ":" in host
    address = _address(host, port)
    try:
        with socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            fix = "Choose another --bind or --port."
            return failure(f"Cannot listen on {address}: {error.strerror}.", fix), False
    else:
        return passed(f"{address} is free"), False

    health = asyncio.run(_ask_health(LOOPBACK_OF.get(host, host), port))
    if health is None:
        fix = f"Choose another --port, or stop it: `ss -ltnp 'sport = :{port}'` names it."
        return failure(f"Another program holds {address}.", fix), False
    if health["status"] == "failed":
        detail = f"The daemon on {address} could not load its model: {health.get('error')}"
        return failure(
            detail, "Put that right. If the daemon does not load by itself, restart it."
        ), False
    if fault := health.get("npu_error"):
        return failure(f"The daemon on {address} reports: {fault}"), True
    return passed(f"The daemon is on {address}, and {health['status']}"), True


async def _ask_health(host: str, port: int) -> dict[str, Any] | None:
    url = urlsplit(f"http://{_address(host, port)}/healthz")
    try:
        async with http.request(url, ANSWER_SECONDS) as response:
            health = parse_object(await response.read(LONGEST_ANSWER)) or {}
    except http.RequestFailed:
        return None
    return health if {"status", "backend", "queued"} <= health.keys() else None


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
