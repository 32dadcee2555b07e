import pytest

from rkagent_server.cpu.backend import CpuBackend, read_template
from rkagent_server.engine.backend import Flow
from rkagent_server.values.conversation import Prompt, Sampling

pytestmark = pytest.mark.real_model

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def loaded():
    pytest.importorskip("llama_cpp", reason="needs the cpu extra")
    backend = CpuBackend(f"hf:{REPO}", context=512, threads=1)
    yield backend, backend.load()
    backend.close()


def test_real_weights_answer_a_question(loaded):
    pieces = []

    def on_token(token):
        pieces.append(token.text)
        return Flow.GO

    question = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    loaded[0].generate(Prompt(question), Sampling(max_tokens=12), on_token)
    assert "Paris" in "".join(pieces)


def test_the_converted_tokenizer_agrees_with_the_published_one(loaded):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    published = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json")).compile()
    text = '<|im_start|>user\n把亮度调到150, it\'s 3.14!\n\n\t{"a":  [true]} 🙂<|im_end|>\n'
    assert read_template(f"hf:{REPO}").tokenizer.encode(text) == list(published.encode(text).ids)
