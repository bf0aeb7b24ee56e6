"""Exports a Hugging Face model, or times it in one peer as gradgraph_model_bench times ours.

usage: pretrained.py export-train|export-run|train|run|onnxruntime NAME MODEL.onnx BATCH.npy...
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

Step = Callable[[Any], float]
DECODER_LENGTH = 32


class Objective(torch.nn.Module):  # type: ignore[misc]
    """The mean square of a model's last hidden state, without dropout."""

    def __init__(self, name: str, **options: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name, **options)
        self.model.config.use_cache = False
        self.eval()

    def forward(self, x: Any) -> Any:
        inputs = {}
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.arange(DECODER_LENGTH).expand(x.shape[0], -1)
        return self.model(x, **inputs).last_hidden_state.square().mean()


def export_model(name: str, path: Path, batch: Any, optimize: bool) -> None:
    axes = [0] if batch.dtype.kind == "f" else [0, 1]
    objective = Objective(name)
    # The exporter fails on T5's fused attention.
    if objective.model.config.model_type == "t5":
        objective = Objective(name, attn_implementation="eager")
    torch.onnx.export(
        objective,
        (torch.from_numpy(np.concatenate([batch[:1]] * 2)),),
        path,
        input_names=["x"],
        output_names=["loss"],
        dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.DYNAMIC)],
        dynamo=True,
        optimize=optimize,
        verbose=False,
    )


def make_step(mode: str, name: str, path: Path) -> Step:
    if mode == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda batch: float(session.run(None, {"x": batch})[0])
    model = Objective(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, weight_decay=0.01, fused=True)

    def train(batch: Any) -> float:
        optimizer.zero_grad()
        loss = model(torch.from_numpy(batch))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    def run(batch: Any) -> float:
        with torch.inference_mode():
            return float(model(torch.from_numpy(batch)).item())

    return train if mode == "train" else run


def main() -> None:
    mode, name, path = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    batches = [np.load(file) for file in sys.argv[4:]]
    if mode.startswith("export-"):
        # Optimizing folds the weights, which helps inference and prevents training.
        export_model(name, path, batches[0], optimize=mode == "export-run")
        print("{}")
        return
    step = make_step(mode, name, path)
    seconds, losses = [], []
    for batch in batches:
        start = time.perf_counter()
        losses.append(step(batch))
        seconds.append(time.perf_counter() - start)
    peak_kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(json.dumps({"seconds": seconds, "losses": losses, "peak_rss_mb": peak_kilobytes / 1024}))


if __name__ == "__main__":
    main()
