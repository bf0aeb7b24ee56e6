"""Checks the example against tokenizers, transformers and PEFT.

The arguments are names of tiny models, names on the Hugging Face hub, or directories. The default
is every tiny model, GPT-2 and SmolLM2.
"""

import random
import sys
import tempfile
from pathlib import Path

import models
import peft
import tokenizers
import torch

STORY = "The lighthouse of Varnholm was painted green in 1907 by a keeper named Odile Brask."


def make_unicode_text():
    """Each code point of the planes in use between a letter, a digit and spaces, and mixtures."""
    codes = [*range(0xD800), *range(0xF800, 0x34000), *range(0xE0000, 0xE0200)]
    mixture = random.Random(0).choices("".join(models.TEXTS), k=100_000)
    contexts = [f"a{each}'s 1{each}{each}  {each} ." for each in map(chr, codes)]
    return "".join([*models.TEXTS, *contexts, *mixture, " " * 50_000, "ab" * 50_000])


class ModelCheck:
    def __init__(self, directory, scratch, is_tiny):
        self.directory = directory
        self.scratch = scratch
        self.is_tiny = is_tiny
        self.tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))

    def encode(self, text):
        return list(self.tokenizer.encode(text).ids)

    def write_text(self, text):
        path = self.scratch / "text.txt"
        path.write_bytes(text.encode())
        return path

    def check_tokenizer(self):
        text = make_unicode_text()
        output, _ = models.run_command("tokenize", self.directory, self.write_text(text))
        actual, expected = list(map(int, output.split())), self.encode(text)
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=False)):
            assert ours == theirs, ascii(self.tokenizer.decode(expected[index : index + 20]))
        assert len(actual) == len(expected)

    def check_generation(self, model, directory, prompt, *options):
        """Returns the text."""
        ids = self.encode(prompt)
        token_count = 16 if self.is_tiny else 48
        expected = models.generate_greedily(model, ids, token_count)
        arguments = ["generate", directory, "--prompt", prompt, "--tokens", token_count, *options]
        actual = list(map(int, models.run_command(*arguments, "--ids")[0].split()))
        assert actual == expected, (actual, expected)
        if expected[-1] == model.generation_config.eos_token_id:
            expected.pop()
        text = prompt + self.tokenizer.decode(expected, skip_special_tokens=False)
        assert models.run_command(*arguments)[0] == text + "\n"
        return text

    def check_prompts(self):
        model = models.load_model(self.directory)
        chat = "<|im_start|>user\nName three rivers.<|im_end|>\n<|im_start|>assistant\n"
        long_prompts = [] if self.is_tiny else [chat, " ".join(models.TEXTS[:3] * 3)]
        for prompt in ["The capital of France is", "I", *long_prompts]:
            self.check_generation(model, self.directory, prompt)

    def compute_loss(self, model, text):
        ids = torch.tensor([self.encode(text)])
        with torch.no_grad():
            return model(ids, labels=ids).loss.item()

    def check_finetuning(self, name, learning_rate, *options):
        """The first loss must equal that of transformers, and the saved model must lower it."""
        text = STORY[:40] if self.is_tiny else STORY
        output = self.scratch / name
        log, _ = models.run_command(
            *["finetune", self.directory, self.write_text(text), output, *options],
            *["--steps", 200 if self.is_tiny else 8, "--learning-rate", learning_rate],
        )
        model = models.load_model(self.directory)
        first_loss = self.compute_loss(model, text)
        assert abs(float(log.splitlines()[0].split()[-1]) - first_loss) < 1e-4 * first_loss
        if options:
            model = peft.PeftModel.from_pretrained(model, output)
            self.check_generation(model, self.directory, text[:14], "--adapter", output)
        else:
            model = models.load_model(output, "auto")
            self.check_generation(model, output, text[:14])
        last_loss = self.compute_loss(model, text)
        assert last_loss < first_loss * 2 / 3, (first_loss, last_loss)

    def check_peft_adapter(self):
        config = peft.LoraConfig(r=4, lora_alpha=1, init_lora_weights=False, task_type="CAUSAL_LM")
        model = peft.get_peft_model(models.load_model(self.directory), config).eval()
        adapter = self.scratch / "peft"
        model.save_pretrained(adapter)
        self.check_generation(model, self.directory, "The cat", "--adapter", adapter)


def check_model(name, scratch):
    is_tiny = name in models.TINY_CONFIGS
    directory = scratch / "model" if is_tiny else models.download_model(name)
    if is_tiny:
        models.save_tiny_model(name, directory, max_shard_size="12KB")
    check = ModelCheck(directory, scratch, is_tiny)
    if not is_tiny or name == "llama":
        check.check_tokenizer()
    check.check_prompts()
    check.check_peft_adapter()
    check.check_finetuning("full", 1e-2 if is_tiny else 1e-4)
    check.check_finetuning("lora", 3e-2 if is_tiny else 3e-3, "--lora-rank", 8)


if __name__ == "__main__":
    for model_name in sys.argv[1:] or [*models.TINY_CONFIGS, *models.PRETRAINED]:
        with tempfile.TemporaryDirectory() as temporary:
            check_model(model_name, Path(temporary))
        print(model_name, "matches", flush=True)
