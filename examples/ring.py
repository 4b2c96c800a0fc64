"""Causal attention over a sequence that is sharded across processes.

torchrun --nproc-per-node 2 examples/ring.py
"""

import torch
import torch.distributed as dist

import xeflash.torch

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)  # every rank makes the whole sequence, only to check its own part
whole = torch.randn(3, 1, 4, 1024, 64)
q, k, v = whole.tensor_split(ranks, dim=-2)[rank]

out = xeflash.torch.ring_attention(q, k, v, causal=True)

expected = xeflash.attention(*whole, causal=True).tensor_split(ranks, dim=-2)[rank]
torch.testing.assert_close(out, expected)
print(f"rank {rank}: {out.shape[-2]} rows match the single-process result")
dist.destroy_process_group()
