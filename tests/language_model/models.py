"""Pretrained models, tiny random ones, and calls of the example's command."""

import json
import os
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

import huggingface_hub
import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

COMMAND = os.environ.get("LANGUAGE_MODEL", Path(__file__).parents[2] / "build/language_model")
PRETRAINED = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXTS = [
    "The cat sat on the mat, and then the other cat sat on the hat.",
    "It's 2048: they'LL pay $1234567.89  \t twice\r\n\r\n   then  stop ",
    "naïve cafe\u0301 Ångström \u212b ½ ²³ ٣٤ Ⅷ 一二三 こんにちは 한국어 привет שלום नमस्ते",
    "a\u00a0b\u2003\u2003c\u0085d\u180ee\u200b\u001c\x0b\x04 👩\u200d👩\u200d👧 🇩🇪",
    "<|endoftext|>aaaaaaa <|end<|endoftext|> the<|begin|>",
]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

VOCABULARY_SIZE = 320
TINY = {"vocab_size": VOCABULARY_SIZE, "bos_token_id": 1, "eos_token_id": 0}
TINY_GPT2 = TINY | {"n_embd": 12, "n_layer": 2, "n_head": 3, "n_positions": 64}
TINY_LLAMA = TINY | {
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
TINY_CONFIGS = {
    "gpt2": ("gpt2", TINY_GPT2),
    "llama": ("llama", TINY_LLAMA | {"rope_parameters": LLAMA3_ROPE}),
    "gpt2_untied": (
        "gpt2",
        TINY_GPT2
        | {
            "tie_word_embeddings": False,
            "n_inner": 20,
            "activation_function": "gelu",
            "scale_attn_by_inverse_layer_idx": True,
        },
    ),
    "llama_with_biases": (
        "llama",
        TINY_LLAMA
        | {
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0},
        },
    ),
    "mistral": ("mistral", TINY_LLAMA),
    "qwen2": ("qwen2", TINY_LLAMA),
}


def download_model(name):
    """A local directory is used as it is."""
    if Path(name).is_dir():
        return Path(name)
    patterns = ["*.json", "*.safetensors", "merges.txt"]
    return Path(
        huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*")
    )


def load_model(directory, dtype=torch.float32):
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        directory, dtype=dtype, output_loading_info=True, use_kernels=False
    )
    assert not any(problems.values()), problems
    return model.eval()


def run_command(*arguments):
    """Returns the standard output and the standard error."""
    result = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode(), result.stderr.decode()


def generate_greedily(model, ids, token_count):
    output = model.generate(torch.tensor([ids]), max_new_tokens=token_count, do_sample=False)
    return output[0, len(ids) :].tolist()


def learn_merges(words, merge_count):
    """Joins the most frequent pair each time."""
    merges = []
    words = [" ".join(word) for word in words]
    for _ in range(merge_count):
        pairs = Counter(pair for word in words for pair in pairwise(word.split()))
        left, right = pairs.most_common(1)[0][0]
        merges.append([left, right])
        words = [f" {word} ".replace(f" {left} {right} ", f" {left}{right} ") for word in words]
    return merges


def make_tokenizer_definition(is_gpt2):
    """GPT-2's pipeline, or Llama 3's with Qwen's normalizer."""
    alphabet = bytes_to_unicode()
    words = [" " + word for text in TEXTS for word in text.split(" ")]
    merges = learn_merges(["".join(alphabet[byte] for byte in word.encode()) for word in words], 60)
    special = ["<|endoftext|>", "<|begin|>"]
    tokens = dict.fromkeys([*special, *alphabet.values(), *map("".join, merges), "Ġmat"])
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": True} | flags
            for index, token in enumerate(special)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "ignore_merges": not is_gpt2,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": [" ".join(merge) for merge in merges] if is_gpt2 else merges,
        },
    }
    if is_gpt2:
        return definition
    split = {"pattern": {"Regex": LLAMA3_PATTERN}, "behavior": "Isolated", "invert": False}
    template = [
        {"SpecialToken": {"id": special[1], "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    return definition | {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "Split"} | split, byte_level | {"use_regex": False}],
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template,
            "pair": [*template, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {special[1]: {"id": special[1], "ids": [1], "tokens": special[1:]}},
        },
    }


def randomize_parameters(parameters):
    with torch.no_grad():
        for parameter in parameters:
            parameter.normal_(0, 0.4)


def save_tiny_model(name, directory, **save_options):
    """The Llama family is stored in bf16."""
    torch.manual_seed(0)
    model_type, settings = TINY_CONFIGS[name]
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomize_parameters(model.parameters())
    is_gpt2 = model_type == "gpt2"
    # The last norm bounds the logits, and an adapter cannot change it.
    (model.transformer.ln_f if is_gpt2 else model.model.norm).weight.data += 3
    model.to(torch.float32 if is_gpt2 else torch.bfloat16).save_pretrained(
        directory, **save_options
    )
    definition = json.dumps(make_tokenizer_definition(is_gpt2), ensure_ascii=False)
    (directory / "tokenizer.json").write_text(definition + "\n")
