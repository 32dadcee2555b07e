"""Three simulated boards behind HAProxy against one: python -m tests.packaging.cluster_throughput

The simulated runtime sleeps at the modelled rates, so this measures the proxy and not a board.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.cluster import cluster
from tests.support.daemon import user
from tests.support.simulator import PER_DELIVERED, PER_PREFILLED

CLIENTS, REQUESTS, TOKENS = 6, 24, 20


def tokens_per_second(client):
    def ask(number):
        request = {"messages": user(f"Tell story {number}."), "max_tokens": TOKENS}
        reply = client.post("/v1/chat/completions", json=request).raise_for_status()
        return reply.json()["usage"]["completion_tokens"]

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        tokens = sum(pool.map(ask, range(REQUESTS)))
    return tokens / (time.perf_counter() - started)


def main():
    pace = {"token_ms": PER_DELIVERED * 1000, "prefill_ms": PER_PREFILLED * 1000}
    with tempfile.TemporaryDirectory() as folder, cluster(Path(folder), **pace) as (proxy, boards):
        for board in boards.values():
            board.sim.says("and so on " * TOKENS)
            board.reply("Wake up.", max_tokens=1)
        one = tokens_per_second(boards["board1"].http)
        three = tokens_per_second(proxy)
    print(f"Simulated tokens a second: {one:.2f} on one, {three:.2f} on three ({three / one:.2f}x)")


if __name__ == "__main__":
    main()
