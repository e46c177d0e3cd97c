"""Compares ReLU, GELU, GEGLU and SwiGLU in a small character-level transformer, at matched parameters.

    python examples/char_transformer.py TEXT.txt [--results FILE.jsonl [--resume]] [--html FILE]

Any plain text of a megabyte or more will do. With Debian's bible-kjv: `bible -l100000 gen1:1-rev22:21 > kjv.txt`.
"""

import argparse
import hashlib
import multiprocessing
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import nonlin
import nonlin.torch as nt

WIDTH, HEADS, DEPTH, CONTEXT, BATCH = 64, 4, 2, 64, 16
# Every tenth page of this many characters is held out, so both parts cover the whole text.
PAGE, HELD_OUT_WINDOWS = 4096, 1024


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.into_heads = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.from_heads = nn.Linear(WIDTH, WIDTH, bias=False)
        self.block: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.into_heads(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return torch.add(x, self.block(self.norms[1](x)))


class Transformer(nn.Module):
    def __init__(self, activation: str, characters: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(characters, WIDTH)
        self.places = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        layers = [Layer() for _ in range(DEPTH)]
        self.layers = nn.Sequential(*layers, nn.RMSNorm(WIDTH), nn.Linear(WIDTH, characters))
        # The blocks come last, so that a seed gives every arm the same other weights.
        for layer in layers:
            layer.block = nt.matched_feed_forward(activation, WIDTH, residual_branches=2 * DEPTH)

    def forward(self, text: Tensor) -> Tensor:
        logits: Tensor = self.layers(self.characters(text) + self.places)
        return logits

    def loss(self, windows: Tensor) -> Tensor:
        return nt.cross_entropy(self(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


@cache
def pages(path: Path) -> tuple[Tensor, Tensor, int]:
    """The training and the held-out pages, and the number of different characters."""
    alphabet, codes = np.unique(np.frombuffer(path.read_bytes(), np.uint8), return_inverse=True)
    if len(codes) < 100 * PAGE:
        raise SystemExit(f"{path} has {len(codes):,} bytes, expected at least {100 * PAGE:,}")
    every = torch.from_numpy(codes[: len(codes) // PAGE * PAGE]).view(-1, PAGE)
    is_held_out = torch.arange(len(every)) % 10 == 9
    return every[~is_held_out], every[is_held_out], len(alphabet)


def windows(pages: Tensor, count: int, generator: torch.Generator) -> Tensor:
    page, start = (torch.randint(high, (count, 1), generator=generator) for high in (len(pages), PAGE - CONTEXT))
    return pages[page, start + torch.arange(CONTEXT + 1)]


def train(path: Path, steps: int, activation: str, learning_rate: float, seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    training, held_out, characters = pages(path)
    tests = windows(held_out, HELD_OUT_WINDOWS, torch.Generator().manual_seed(0))
    model, order = Transformer(activation, characters), torch.Generator().manual_seed(seed)
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(20 * (step + 1), steps - step) / steps)

    curve, start = [], time.perf_counter()
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        model.loss(windows(training, BATCH, order)).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if step % max(steps // 10, 1) == 0:
            with torch.no_grad():
                curve.append((step, model.loss(tests[:32]).item()))
    seconds = time.perf_counter() - start

    with torch.no_grad():
        loss = torch.stack([model.loss(part) for part in torch.split(tests, 32)]).mean().item()
        latency = min(timeit.repeat(partial(model, tests[:1, :-1]), number=1, repeat=20))
    weights = sum(layer.weight.numel() for layer in model.modules() if isinstance(layer, nn.Linear))
    return {
        "loss": loss,
        "curve": curve,
        "seconds": seconds,
        "latency": latency,
        "hidden": model.get_parameter("layers.0.block.up.weight").shape[0],
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "flops": 6 * (weights + 2 * DEPTH * CONTEXT * WIDTH) * steps * BATCH * CONTEXT,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--results", type=Path, help="where to keep each run, so that the study can resume")
    parser.add_argument("--resume", action="store_true", help="reuse the runs that are in the results file")
    parser.add_argument("--html", type=Path)
    options = parser.parse_args()

    pages(options.text)
    with ProcessPoolExecutor(nonlin.num_threads(), multiprocessing.get_context("spawn")) as executor:
        report = nonlin.compare(
            partial(train, options.text, options.steps),
            ["relu", "gelu", "geglu", "swiglu"],
            seeds=options.seeds,
            learning_rates=[0.005, 0.01, 0.02, 0.04],
            executor=executor,
            results=options.results,
            resume=options.resume,
            label=f"{options.steps} steps on {hashlib.sha256(options.text.read_bytes()).hexdigest()}",
        )
    print(report)
    if options.html:
        report.save(options.html)


if __name__ == "__main__":
    main()
