#!/usr/bin/env python3
"""Trains a small transformer with attnbench.attention and with SDPA, and prints both losses as Markdown.

Both runs start from the same weights and see the same batches: bytes of Python's standard library.
Exits 1 if the curves part. Needs a GPU, PyTorch and the attnbench module.
"""

import argparse
import functools
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import attnbench

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

LAYERS, HEADS, HEAD_DIM, SEQ, BATCH, VOCABULARY = 4, 4, 64, 256, 32, 256
WIDTH = HEADS * HEAD_DIM
WARMUP_STEPS = 20
MAX_RELATIVE_GAP = 0.02


class Block(nn.Module):
    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.output = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).view(BATCH, SEQ, 3, HEADS, HEAD_DIM).permute(2, 0, 3, 1, 4)
        x = x + self.output(self.attention(q, k, v).transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


def train(attention: Attention, text: torch.Tensor, steps: int) -> list[float]:
    torch.manual_seed(0)
    tokens, positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(SEQ, WIDTH)
    blocks = (Block(attention) for _ in range(LAYERS))
    body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
    optimiser = torch.optim.AdamW(
        nn.ModuleList([tokens, positions, body]).to(text.device).parameters(), lr=1e-3
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1 / WARMUP_STEPS, total_iters=WARMUP_STEPS)
    windows = text.unfold(0, SEQ + 1, 1)

    losses = []
    for starts in torch.randint(len(windows), (steps, BATCH)).to(text.device):
        batch = windows[starts].long()
        with torch.autocast(text.device.type, torch.bfloat16):
            logits = body(tokens(batch[:, :-1]) + positions.weight)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def read_text() -> torch.Tensor:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return torch.frombuffer(bytearray().join(file.read_bytes() for file in files), dtype=torch.uint8)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    text = read_text().cuda()
    ours = train(functools.partial(attnbench.attention, causal=True), text, steps)
    sdpa = train(functools.partial(nn.functional.scaled_dot_product_attention, is_causal=True), text, steps)

    print(f"{torch.cuda.get_device_name()}\n\n| step | attnbench.attention | SDPA |\n|---|---|---|")
    for step in sorted({1, *range(25, steps, 25), steps}):
        print(f"| {step} | {ours[step - 1]:.4f} | {sdpa[step - 1]:.4f} |")
    gap = (torch.tensor(ours) / torch.tensor(sdpa) - 1).abs().max().item()
    print(f"\nLargest gap at any step: {gap:.3%}")
    return 0 if gap <= MAX_RELATIVE_GAP else 1


if __name__ == "__main__":
    sys.exit(main())
