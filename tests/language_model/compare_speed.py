"""Times greedy generation beside PyTorch, and beside the rate that memory bandwidth allows."""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

import models
import torch
import transformers

PROMPT = "The"


def measure_bandwidth():
    """In bytes per second."""
    program = Path(models.COMMAND).with_name("measure_bandwidth")
    return float(subprocess.check_output(program, env=os.environ | {"OMP_PROC_BIND": "true"}))


def count_bytes_per_token(model, token_count):
    """The weights in their stored dtype, and the mean of the valid keys and values in f32."""
    weights = [each for name, each in model.named_parameters() if ".wpe." not in name]
    config = model.config
    head_count = getattr(config, "num_key_value_heads", config.num_attention_heads)
    key_width = config.hidden_size // config.num_attention_heads * head_count
    cache_bytes = 2 * config.num_hidden_layers * key_width * 4 * token_count / 2
    return sum(each.nbytes for each in weights) + cache_bytes


def time_pytorch(model, token_count):
    """Tokens per second of a bare decoding loop, over at most 10 s, after a warm-up."""
    with torch.inference_mode():
        for max_count in (4, token_count):
            token, cache = torch.tensor([[0]]), transformers.DynamicCache()
            count, start = 0, time.perf_counter()
            while count < max_count and time.perf_counter() - start < 10:
                token = model(token, past_key_values=cache).logits.argmax(-1)
                count += 1
    return count / (time.perf_counter() - start)


def time_example(directory, token_count):
    arguments = ["generate", directory, "--prompt", PROMPT, "--tokens", token_count, "--ignore-eos"]
    return float(models.run_command(*arguments)[1].split()[2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=models.PRETRAINED)
    parser.add_argument("--tokens", type=int, default=256)
    options = parser.parse_args()
    for name in options.models:
        model_directory = models.download_model(name)
        # They alternate, since the bandwidth of a shared machine drifts.
        rounds = [
            (time_example(model_directory, options.tokens), measure_bandwidth()) for _ in range(3)
        ]
        rate, bandwidth = map(statistics.median, zip(*rounds, strict=True))
        stored_model = models.load_model(model_directory, "auto")
        limit = bandwidth / count_bytes_per_token(stored_model, options.tokens)
        print(f"{name}: {rate:.1f} tokens/s, {rate / limit:.0%} of {bandwidth / 1e9:.1f} GB/s")
        for dtype in (torch.float32, torch.bfloat16):
            peer = models.load_model(model_directory, dtype)
            peer_rate = time_pytorch(peer, options.tokens)
            print(f"  PyTorch in {dtype}: {peer_rate:.1f} tokens/s ({rate / peer_rate:.2f}x)")
