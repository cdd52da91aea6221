"""Error and time of `quantize(w, bits=4, group_size=32)` beside GGUF's Q4_0, both at 4.5 bits a weight.

Needs the gguf and huggingface_hub packages. Arguments are Hugging Face model names or .safetensors files.
"""

import sys
import time
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

import opq_embed
from opq_embed.readers.tensors import read_tensors

MODELS = ("timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2")
Q4_0 = gguf.GGMLQuantizationType.Q4_0


def sqnr(weights: np.ndarray, restored: np.ndarray) -> float:
    exact = weights.astype(np.float64)
    return float(10 * np.log10(np.sum(exact**2) / np.sum((restored - exact) ** 2)))


def compare(model: str) -> None:
    path = model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")
    rows = []
    for tensor in read_tensors(path):
        if not tensor.is_weights or tensor.stored.size // tensor.shape[0] % 32:  # Q4_0 has no ragged groups
            continue
        weights = tensor.read().reshape(tensor.shape[0], -1)
        start = time.process_time()
        theirs = gguf.quantize(weights, Q4_0)
        middle = time.process_time()
        ours = opq_embed.quantize(weights, bits=4, group_size=32)
        end = time.process_time()
        errors = sqnr(weights, gguf.dequantize(theirs, Q4_0)), sqnr(weights, ours.dequantize())
        rows.append((*errors, middle - start, end - middle, 8 * ours.nbytes, weights.size))
    their_db, our_db = np.mean(rows, axis=0)[:2]
    their_seconds, our_seconds, bits, count = np.sum(rows, axis=0)[2:]
    ratio = our_seconds / their_seconds
    print(f"{model}: {len(rows)} tensors, {count:,.0f} weights, {bits / count:.3f} bits a weight")
    print(f"  mean SQNR  Q4_0 {their_db:.2f} dB, ours {our_db:.2f} dB ({our_db - their_db:+.2f})")
    print(f"  CPU time   Q4_0 {their_seconds:.3f} s, ours {our_seconds:.3f} s ({ratio:.1f}x)")


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        compare(name)
