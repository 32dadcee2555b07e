from rkagent_server.models.store import list_models


def test_a_store_names_bare_files_by_their_stem_and_folders_by_their_name(tmp_path):
    models = {
        "Qwen2.5-3B": "Qwen2.5-3B.rkllm",
        "Qwen2.5-3B.gguf": "Qwen2.5-3B.gguf",
        "big": "big-00001-of-00002.gguf",
        "checkpoint": "checkpoint",
        "helper": "helper/weights_w4a16.rkllm",
        "pair_w4": "pair/pair_w4.rkllm",
        "pair_w8": "pair/pair_w8.RKLLM",
        "模型 一": "模型 一.rkllm",
    }
    others = [
        *("big-00002-of-00002.gguf", "helper/tokenizer.json", "helper/mmproj-f16.gguf"),
        *("Qwen2.5-3B/tokenizer.json", "checkpoint/model.safetensors", "notes.txt"),
        *(".pulling/half.rkllm", "._Qwen2.5-3B.rkllm", "slow.rkllm.part"),
    ]
    for name in [*others, *models.values()]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dangling.rkllm").symlink_to("nowhere")
    assert list_models(tmp_path) == {name: tmp_path / path for name, path in models.items()}


def test_a_store_that_is_not_there_yet_is_empty(tmp_path):
    assert list_models(tmp_path / "later") == {}
