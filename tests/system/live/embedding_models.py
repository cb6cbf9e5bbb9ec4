"""Small real embedding models, served by llama.cpp: BERTs from their publishers, converted to GGUF."""

import json
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from tests.support.waiting import free_port, until
from tests.system.live.test_llama_cpp import llama_server


@asynccontextmanager
async def served(repository, folder):
    source = Path(snapshot_download(repository, allow_patterns=["config.json", "vocab.txt", "model.safetensors"]))
    _convert(source, model := folder / "model.gguf")
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = f"--offline --embeddings --pooling mean -c 512 -b 512 -ub 512 -np 1 -t 1 --host 127.0.0.1 --port {port}"

    async def is_ready():
        assert server.poll() is None
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("POST", f"{url}/v1/embeddings", json={"input": "hello"}) as response:
                return response.ok

    with subprocess.Popen([llama_server(), "--model", model, *options.split()], stderr=subprocess.DEVNULL) as server:
        try:
            await until(is_ready)
            yield f"{url}/v1"
        finally:
            server.kill()


def _convert(source, target):
    config, writer = json.loads((source / "config.json").read_text()), gguf.GGUFWriter(target, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    _add_vocabulary(writer, (source / "vocab.txt").read_text().removesuffix("\n").split("\n"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in load_file(source / "model.safetensors").items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), weights.astype(np.float32))
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


def _add_vocabulary(writer, tokens):
    """WordPiece marks what goes on with a word, and llama.cpp what begins one."""
    special = {token for token in tokens if token.startswith("[") and token.endswith("]")}
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    writer.add_token_list([t if t in special else t[2:] if t.startswith("##") else f"\u2581{t}" for t in tokens])
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
