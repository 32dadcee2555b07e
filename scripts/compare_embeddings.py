"""Time two servers' /v1/embeddings on the same texts, taking turns, and compare their vectors.

Usage: python scripts/compare_embeddings.py http://127.0.0.1:8080 http://127.0.0.1:8081
"""

import json
import math
import sys
import time
import urllib.request
from pathlib import Path
from statistics import median

TEXTS, ROUNDS, BATCHES = 100, 5, (20, 1)
DOCS = Path(__file__).resolve().parents[1] / "docs"


def paragraphs() -> list[str]:
    """Prose from this project's docs, evenly spread over them."""
    blocks = (b for page in sorted(DOCS.glob("*.md")) for b in page.read_text().split("\n\n"))
    prose = [" ".join(block.split()) for block in blocks if block[:1].isalpha()]
    prose = [text for text in prose if len(text) < 500]
    return prose[:: len(prose) // TEXTS][:TEXTS]


def embed(server: str, texts: list[str]) -> list[list[float]]:
    body = json.dumps({"input": texts}).encode()
    request = urllib.request.Request(f"{server}/v1/embeddings", body)
    request.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(request) as reply:
        return [item["embedding"] for item in json.load(reply)["data"]]


def texts_a_second(servers: list[str], texts: list[str], batch: int) -> list[float]:
    """The servers take turns at each request, since a shared machine's speed drifts."""
    seconds = [0.0] * len(servers)
    for start in range(0, len(texts), batch):
        for place, server in enumerate(servers):
            started = time.monotonic()
            embed(server, texts[start : start + batch])
            seconds[place] += time.monotonic() - started
    return [len(texts) / total for total in seconds]


def cosine(first: list[float], second: list[float]) -> float:
    product = sum(a * b for a, b in zip(first, second, strict=True))
    return product / math.hypot(*first) / math.hypot(*second)


def main(ours: str, theirs: str) -> None:
    texts = paragraphs()
    print(f"Lowest cosine: {min(map(cosine, embed(ours, texts), embed(theirs, texts))):.4f}")
    for batch in BATCHES:
        rounds = [texts_a_second([ours, theirs], texts, batch) for _ in range(ROUNDS)]
        first, second = map(median, zip(*rounds, strict=True))
        ratios = sorted(a / b for a, b in rounds)
        print(
            f"{batch} a request: {first:.1f} against {second:.1f} texts a second. "
            f"Ratio {median(ratios):.2f}, from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
