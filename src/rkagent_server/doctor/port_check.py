"""Whether the daemon's port is free, or held by the daemon itself."""

import errno
import http.client
import json
import socket
from typing import Any

from rkagent_server.doctor.finding import Finding, failure, passed

LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
ANSWER_SECONDS = 5
LONGEST_ANSWER = 1 << 16


def check_port(host: str, port: int) -> tuple[Finding, bool]:
    """Also tell whether a daemon there holds a model in memory."""
    is_ipv6 = ":" in host
    address = f"[{host}]:{port}" if is_ipv6 else f"{host}:{port}"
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

    health = _ask_health(LOOPBACK_OF.get(host, host), port)
    if health is None:
        fix = f"Choose another --port, or stop it: `ss -ltnp 'sport = :{port}'` names it."
        return failure(f"Another program holds {address}.", fix), False
    if health["status"] == "failed":
        detail = f"The daemon on {address} could not load its model: {health.get('error')}"
        return failure(detail, "Restart it once that is put right."), False
    return passed(f"The daemon is on {address}, and {health['status']}"), True


def _ask_health(host: str, port: int) -> dict[str, Any] | None:
    connection = http.client.HTTPConnection(host, port, timeout=ANSWER_SECONDS)
    try:
        connection.request("GET", "/healthz")
        health = json.loads(connection.getresponse().read(LONGEST_ANSWER))
    except (OSError, ValueError, RecursionError, http.client.HTTPException):
        return None
    finally:
        connection.close()
    is_ours = isinstance(health, dict) and {"status", "backend", "queued"} <= health.keys()
    return health if is_ours else None
