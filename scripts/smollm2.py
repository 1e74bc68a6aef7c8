"""SmolLM2-135M from its published files to an engine with a prefill and a decode profile. Needs the `models` extra.

Exits 1 unless the rewritten model's greedy text is the original's.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import trtmend
from trtmend.verify.running.plain import plain_session
from trtmend_models.cases import REAL_MODELS, Feed
from trtmend_models.mending import with_exact_kernels

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ("What is the capital of France?", "Write a line of Python that sums a list.", "Why is the sky blue?")
PREFILL = {"sequence_length": (1, 64, 256), "past_sequence_length": 0}
DECODE = {"sequence_length": 1, "past_sequence_length": (1, 128, 511)}
EMPTY_CACHE = np.zeros((1, 3, 0, 64), np.float32)
Step = Callable[[Feed], Feed]


def exported(published: str, folder: Path) -> Path:
    if not (folder / "model.onnx").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
        places = ["-i", published, "-o", str(folder), "-c", str(folder / "cache")]
        subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True, capture_output=True)
    return folder / "model.onnx"


def on_onnxruntime(model: onnx.ModelProto) -> Step:
    session = plain_session(model.SerializeToString(), packs=True)
    return lambda feed: dict(zip((x.name for x in session.get_outputs()), session.run(None, feed), strict=True))


def greedy(step: Step, prompt: list[int], end: int, most: int = 40) -> list[int]:
    cache = {f"past_key_values.{layer}.{part}": EMPTY_CACHE for layer in range(30) for part in ("key", "value")}
    new, text = prompt, list[int]()
    while len(text) < most and end not in text:
        mask = np.ones((1, len(prompt) + len(text)), np.int64)
        outputs = step({"input_ids": np.array([new]), "attention_mask": mask, **cache})
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        new = [int(outputs["logits"][0, -1].argmax())]
        text += new
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=REAL_MODELS / "smollm2")
    folder = parser.parse_args().folder
    published = snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    original, engine = exported(published, folder), folder / "model.engine"
    report = trtmend.convert(original, engine, dims={"batch_size": 1}, profiles=[{"dims": PREFILL}, {"dims": DECODE}])
    for title, step in report.steps.items():
        print(f"{title}: {step.status} {step.message}")
    print(f"{report.cost.launches} launches, {report.cost.waits} waits, {engine.stat().st_size >> 20} MB")

    # The export lets ONNX Runtime round activations to 8 bits, which is that runtime's choice and not the model's.
    runs = {
        "original": on_onnxruntime(with_exact_kernels(onnx.load(original))),
        "rewritten": on_onnxruntime(report.model),
    }
    if report.engine_comparison.status == "passed":
        runs["engine"] = trtmend.load(engine)
    tokenizer, differing = AutoTokenizer.from_pretrained(published), 0
    for prompt in PROMPTS:
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
        )
        texts = {name: greedy(step, tokenizer.encode(chat), tokenizer.eos_token_id) for name, step in runs.items()}
        differing += any(text != texts["original"] for text in texts.values())
        for name, text in texts.items():
            print(f"{name}: {tokenizer.decode(text, skip_special_tokens=True)!r}")
    print(f"{len(PROMPTS) - differing} of {len(PROMPTS)} texts are equal")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
