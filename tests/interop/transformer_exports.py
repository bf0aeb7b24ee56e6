"""Checks PyTorch's exports of small, randomly initialized Hugging Face transformers.

usage: transformer_exports.py GRADGRAPH [MODEL...]
"""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

from command import Command, Report, relative_error

VOCABULARY = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 24,
}
WHISPER = {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 24))
}
TEXT = ["input_ids", "attention_mask"]
# The class of each model, its configuration and its inputs.
MODELS = {
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 16, "n_layer": 2, "n_head": 4, **VOCABULARY}, TEXT),
    "llama": ("LlamaForCausalLM", {"num_key_value_heads": 2, **ENCODER, **VOCABULARY}, TEXT),
    "bert": ("BertForMaskedLM", {**ENCODER, **VOCABULARY}, TEXT),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 4, **VOCABULARY},
        [*TEXT, "decoder_input_ids"],
    ),
    "vit": (
        "ViTForImageClassification",
        {"image_size": 8, "patch_size": 4, **ENCODER},
        ["pixel_values"],
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        {"d_model": 16, "num_mel_bins": 6, "max_source_positions": 5, **WHISPER, **VOCABULARY},
        ["input_features", "decoder_input_ids"],
    ),
}


class LogitsAndLoss(torch.nn.Module):
    def __init__(self, model, input_names):
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *inputs):
        logits = self.model(**dict(zip(self.input_names, inputs, strict=True))).logits
        return logits, logits.sin().mean()


def make_inputs(names, batch, length):
    """The first example ends in two tokens of padding."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    inputs = {
        "input_ids": torch.randint(1, 50, (batch, length)),
        "attention_mask": mask,
        "decoder_input_ids": torch.randint(1, 50, (batch, length - 1)),
        "pixel_values": torch.randn(batch, 3, 8, 8),
        "input_features": torch.randn(batch, 6, 10),
    }
    return {name: inputs[name] for name in names}


def make_model(name):
    class_name, settings, input_names = MODELS[name]
    model_class = getattr(transformers, class_name)
    # PyTorch cannot export T5's fused attention with dynamic shapes.
    attention = "eager" if name == "t5" else "sdpa"
    config = model_class.config_class(use_cache=False, attn_implementation=attention, **settings)
    model = model_class(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return LogitsAndLoss(model, input_names).eval()


def export_model(model, path, **options):
    sample = tuple(make_inputs(model.input_names, 2, 7).values())
    dynamic = torch.export.Dim.DYNAMIC
    shapes = [dict.fromkeys([0] if x.is_floating_point() else [0, 1], dynamic) for x in sample]
    torch.onnx.export(
        model,
        sample,
        path,
        input_names=model.input_names,
        output_names=["logits", "loss"],
        dynamic_shapes=(tuple(shapes),),
        verbose=False,
        **options,
    )


def check_gradients(label, path, model, inputs, command, report):
    """A tied weight is stored under one of its names."""
    listing = command("inspect", path).split()
    named = [(k, v) for k, v in model.named_parameters(remove_duplicate=False) if k in listing]
    names, parameters = zip(*named, strict=True)
    is_complete = set(parameters) == set(model.parameters()) and len(set(parameters)) == len(names)
    report.expect(f"{label}: each parameter is stored once, under its name", is_complete)
    model.requires_grad_()
    expected = [x.numpy() for x in torch.autograd.grad(model(*inputs.values())[1], parameters)]
    actual = command.grad(path, "loss", inputs, names)
    floor = 1e-3 * max(abs(gradient).max() for gradient in expected)
    error = max(relative_error(*pair, floor) for pair in zip(actual, expected, strict=True))
    report.expect(
        f"{label}: {len(names)} gradients, maximum relative error {error:.1e}", error < 1e-3
    )
    trained = command.directory / "trained.gg"
    command("train", path, *command.inputs(inputs), "--loss=loss", "--epochs=1", "--save", trained)
    updated = command.run(trained, inputs, names[:1])[0]
    is_changed = (updated != parameters[0].detach().numpy()).any()
    report.expect(f"{label}: trains without naming its parameters", is_changed)


def check_model(name, command, report):
    torch.manual_seed(0)
    model = make_model(name)
    inputs = make_inputs(model.input_names, 3, 5)
    for kind, options in ("default", {}), ("optimize=False", {"optimize": False}):
        label, path = f"{name}, {kind}", command.directory / f"{name}{len(options)}.onnx"
        export_model(model, path, **options)
        with report.case(label):
            expected = model(*inputs.values())[0].detach().numpy()
            report.compare(f"{label}: logits", command.run(path, inputs, ["logits"])[0], expected)
            if options:
                check_gradients(label, path, model, inputs, command, report)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary, Report() as report:
        for name in sys.argv[2:] or MODELS:
            check_model(name, Command(sys.argv[1], Path(temporary)), report)
