"""Writes fixtures/: two tiny random models, an adapter for each, and what transformers computes."""

import json
from pathlib import Path

import models
import peft
import tokenizers
import torch

PROMPT = "The cat sat"

for name in ["gpt2", "llama"]:
    directory = Path(__file__).parent / "fixtures" / name
    models.save_tiny_model(name, directory)
    tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    ids = list(tokenizer.encode(PROMPT).ids)
    model = models.load_model(directory)
    output = model(torch.tensor([ids]), labels=torch.tensor([ids]))
    greedy_ids = models.generate_greedily(model, ids, 16)
    expected = {
        "encodings": {text: list(tokenizer.encode(text).ids) for text in models.TEXTS},
        "prompt": PROMPT,
        "logits": [round(logit, 6) for logit in output.logits[0, -1].tolist()],
        "loss": output.loss.item(),
        "greedy_ids": greedy_ids,
        "greedy_text": tokenizer.decode(greedy_ids, skip_special_tokens=False),
    }
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=6)).eval()
    models.randomize_parameters(each for each in adapted.parameters() if each.requires_grad)
    adapted.peft_config["default"].base_model_name_or_path = name
    adapted.save_pretrained(directory / "adapter", save_embedding_layers=False)
    (directory / "adapter/README.md").unlink()
    expected["adapted_greedy_ids"] = models.generate_greedily(adapted, ids, 16)
    (directory / "expected.json").write_text(json.dumps(expected) + "\n")
