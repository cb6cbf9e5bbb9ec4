"""A small real model for llama.cpp: SmolLM2 from its publisher, converted to GGUF on first use."""

import json
import struct

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from tests.support.real.programs import CACHE

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"


def small_model():
    target = CACHE / "smollm2-360m-instruct.gguf"
    if not target.exists():
        source = CACHE / "smollm2-360m-instruct"
        snapshot_download(
            REPOSITORY, local_dir=source, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]
        )
        partial = target.with_suffix(".partial")
        _convert(source, partial)
        partial.rename(target)
    return target


def _convert(source, target):
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])
    _add_tokenizer(writer, json.loads((source / "tokenizer.json").read_text()))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for name, weights in _tensors(source / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights[_rotary_order(len(weights), head_size)]
        name = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 2:
            writer.add_tensor(name, gguf.quantize(weights, eight_bits), raw_dtype=eight_bits)
        else:
            writer.add_tensor(name, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer):
    tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda item: item[1])]
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]]
    )


def _tensors(file):
    """Each tensor of a bfloat16 safetensors file, as float32."""
    with file.open("rb") as stream:
        [header_size] = struct.unpack("<Q", stream.read(8))
        header = json.loads(stream.read(header_size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            stream.seek(8 + header_size + start)
            raw = np.frombuffer(stream.read(end - start), np.uint8)
            yield name, gguf.dequantize(raw, gguf.GGMLQuantizationType[entry["dtype"]]).reshape(entry["shape"])


def _rotary_order(rows, head_size):
    """The source rotates row i of a head with row i + half. llama.cpp wants the two side by side."""
    half = head_size // 2
    return [head + i + offset for head in range(0, rows, head_size) for i in range(half) for offset in (0, half)]
