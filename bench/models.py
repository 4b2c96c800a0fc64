"""Time a Transformers model's prefill and generation with xeflash and with PyTorch's `sdpa`.

python bench/models.py --model HuggingFaceTB/SmolLM2-135M-Instruct
"""

import statistics
import time
from argparse import ArgumentParser
from collections import defaultdict

import torch
from transformers import AutoModelForCausalLM

import xeflash.torch  # noqa: F401  # registers "xe_attention"
from xeflash.cli.table import table

IMPLEMENTATIONS, ROUNDS, NEW_TOKENS = ("sdpa", "xe_attention"), 5, 32


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--tokens", type=int, default=960, help="in the prompt")
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    prompt = torch.randint(1000, (1, options.tokens), generator=torch.Generator().manual_seed(0))

    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in IMPLEMENTATIONS * (1 + ROUNDS):  # the first round compiles, and is left out
        model.set_attn_implementation(name)
        with torch.inference_mode():
            start = time.perf_counter()
            step = model(prompt, logits_to_keep=1)
            middle = time.perf_counter()
            for _ in range(NEW_TOKENS):
                step = model(step.logits.argmax(-1), past_key_values=step.past_key_values)
        seconds["prefill", name].append(middle - start)
        seconds["each new token", name].append((time.perf_counter() - middle) / NEW_TOKENS)

    rows = [
        [phase, *(f"{statistics.median(seconds[phase, x][1:]) * 1e3:.2f}" for x in IMPLEMENTATIONS)]
        for phase in ("prefill", "each new token")
    ]
    print(table([["ms", *IMPLEMENTATIONS], *rows]))


if __name__ == "__main__":
    main()
