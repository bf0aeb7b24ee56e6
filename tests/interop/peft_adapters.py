"""Checks weights and LoRA adapters against the safetensors, transformers and PEFT packages.

usage: peft_adapters.py COMMAND
"""

import copy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import peft
import safetensors.torch
import torch
import transformers

from command import Command, Report


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(32, 8)
        self.conv = torch.nn.Conv2d(1, 2, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(2)
        self.fc = torch.nn.Linear(8, 8)
        self.head = torch.nn.Linear(8, 32)

    def forward(self, input_ids):
        image = self.norm(self.conv(self.table(input_ids)[:, None]))
        return self.head(self.fc(image.sum(1)).tanh())


def make_gpt2():
    config = transformers.GPT2Config(
        vocab_size=32,
        n_positions=8,
        n_embd=8,
        n_layer=1,
        n_head=2,
        use_cache=False,
        bos_token_id=0,
        eos_token_id=0,
    )
    return transformers.GPT2LMHeadModel(config)


def make_llama():
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=8,
        intermediate_size=12,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def randomize(model):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(std=0.3)
    return model.eval()


def compute_logits(model, ids):
    with torch.no_grad():
        output = model.eval()(ids)
    return getattr(output, "logits", output).numpy()


class ModelChecks:
    """The export has other values than `model`, which the command gets from --weights."""

    def __init__(self, command, report, make_model):
        self.command, self.report, self.name = command, report, make_model.__name__
        self.directory = command.directory / self.name
        self.directory.mkdir()
        self.ids = torch.randint(32, (4, 6))
        self.inputs = {"input_ids": self.ids.numpy()}
        self.model = randomize(make_model())
        self.onnx_path = self.directory / "model.onnx"
        torch.onnx.export(
            make_model().eval(),
            (self.ids,),
            self.onnx_path,
            output_names=["logits"],
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        self.weights = self.directory / "weights.safetensors"
        safetensors.torch.save_model(self.model, self.weights)

    def compare(self, what, expected_model, *options):
        arguments = ["run", self.onnx_path, *options, *self.command.inputs(self.inputs)]
        [actual] = self.command.fetch(arguments, "--output", ["logits"])
        expected = compute_logits(expected_model, self.ids)
        self.report.compare(f"{self.name}: {what}", actual, expected)

    def check_weights(self):
        self.compare("weights from save_model", self.model, "--weights", self.weights)
        if not isinstance(self.model, transformers.PreTrainedModel):
            return
        shards = self.directory / "shards"
        rounded = copy.deepcopy(self.model)
        for parameter in rounded.parameters():
            parameter.data = parameter.data.bfloat16()
        rounded.save_pretrained(shards, max_shard_size=1000)
        options = ["--weights", shards]
        if self.model.config.tie_word_embeddings:
            options += ["--weights-prefix", "lm_head.=transformer.wte."]
        self.compare("bf16 shards from save_pretrained", rounded.float(), *options)

    def check_peft_adapter(self, **settings):
        config = peft.LoraConfig(r=2, lora_alpha=5, **settings)
        adapted = randomize(peft.get_peft_model(copy.deepcopy(self.model), config))
        adapted.save_pretrained(path := self.directory / "theirs")
        self.compare(f"PEFT's {settings}", adapted, "--weights", self.weights, "--adapter", path)

    def check_trained_adapter(self, *options):
        np.save(labels := self.directory / "labels.npy", self.ids.roll(1).numpy())
        trained, adapter = self.directory / "trained.gg", self.directory / "ours"
        self.command(
            *("train", self.onnx_path, "--weights", self.weights, "--labels", f"logits={labels}"),
            *("--epochs=5", "--batch-size=4", "--learning-rate=0.05", "--save", trained),
            *self.command.inputs(self.inputs),
            *options,
        )
        self.command("convert", trained, f"{adapter}/")
        self.command("convert", trained, merged := self.directory / "merged.safetensors")
        [actual] = self.command.run(trained, self.inputs, ["logits"])
        change = np.abs(actual - compute_logits(self.model, self.ids)).max()
        self.report.expect(f"{self.name}: training changed the logits by {change:.2}", change > 0.1)
        adapted = peft.PeftModel.from_pretrained(copy.deepcopy(self.model), adapter)
        expected = compute_logits(adapted, self.ids)
        self.report.compare(f"{self.name}: PEFT loads our adapter", actual, expected)
        restored = copy.deepcopy(self.model)
        restored.load_state_dict(safetensors.torch.load_file(merged), strict=False)
        expected = compute_logits(restored, self.ids)
        self.report.compare(f"{self.name}: PyTorch loads our merged weights", actual, expected)


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as directory, Report() as report:
        command = Command(sys.argv[1], Path(directory))
        with report.case("Network"):
            checks = ModelChecks(command, report, Network)
            checks.check_weights()
            checks.check_peft_adapter(
                target_modules=["table", "conv", "fc"],
                modules_to_save=["head"],
                rank_pattern={"fc": 3},
                alpha_pattern={"conv": 1},
                bias="lora_only",
            )
            checks.check_trained_adapter("--lora=[tcf]*", "--parameters=[hnf]*.bias")
        with report.case("GPT-2"):
            checks = ModelChecks(command, report, make_gpt2)
            checks.check_weights()
            checks.check_peft_adapter(target_modules=["c_attn", "c_proj"])
            checks.check_trained_adapter("--lora=*.c_*", "--lora-rank=2", "--lora-alpha=3")
        with report.case("Llama"):
            checks = ModelChecks(command, report, make_llama)
            checks.check_weights()
            checks.check_peft_adapter(target_modules="all-linear", use_rslora=True)
            checks.check_trained_adapter("--lora=*_proj.weight", "--lora=*embed_tokens*")


if __name__ == "__main__":
    main()
