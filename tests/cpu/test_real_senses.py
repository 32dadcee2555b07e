"""MiniLM and SmolVLM in one daemon, through the OpenAI SDK."""

import math

import pytest

from tests.support.daemon import Daemon
from tests.support.encoder import BLUE, RED, showing

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("llama_cpp", reason="needs the cpu extra")
    flags = ["--model", "hf:HuggingFaceTB/SmolVLM-256M-Instruct", "--context", "512"]
    flags += ["--embedding-model", "hf:sentence-transformers/all-MiniLM-L6-v2"]
    with Daemon(None, *flags, "--stall-timeout", "120") as daemon:
        yield daemon.openai()


def test_minilm_gives_the_vector_of_its_reference_implementation(client):
    [item] = client.embeddings.create(model="any", input="This is an example sentence").data
    assert (len(item.embedding), math.hypot(*item.embedding)) == (384, pytest.approx(1))
    # From onnxruntime, with the unquantized Xenova/all-MiniLM-L6-v2.
    assert item.embedding[:4] == pytest.approx([0.0677, 0.0635, 0.0487, 0.0793], abs=0.004)


def test_two_pictures_under_one_text_get_their_own_colours(client):
    for colour, name in [(RED, "red"), (BLUE, "blue")]:
        messages = [showing(colour, "What color is this image?")]
        reply = client.chat.completions.create(model="any", messages=messages, max_tokens=12)
        assert name in reply.choices[0].message.content.lower()
