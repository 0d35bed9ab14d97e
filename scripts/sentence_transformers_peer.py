"""Times sentence-transformers in process, as a figure to put beside Stoker's."""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

_WARM_UP_TEXTS = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="A file that holds a JSON list of texts.")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--runs", type=int, default=3, help="The median is reported.")
    parser.add_argument("--threads", type=int, help="Default: PyTorch's own choice.")
    arguments = parser.parse_args()
    texts = json.loads(arguments.texts.read_bytes())
    if not (texts and isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        parser.error(f"{arguments.texts} should hold a JSON list of texts.")

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import torch
    from sentence_transformers import SentenceTransformer

    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    model = SentenceTransformer(arguments.model, device="cpu")
    model.encode(texts[:_WARM_UP_TEXTS])
    rates = []
    for _ in range(max(arguments.runs, 1)):
        began = time.perf_counter()
        model.encode(texts)
        rates.append(len(texts) / (time.perf_counter() - began))
    print(f"{statistics.median(rates):.1f} texts/s")


if __name__ == "__main__":
    main()
