"""Greedy generation with a Hugging Face model, in a left-padded batch: xeflash beside "sdpa".

python examples/generate.py [MODEL]        # try HuggingFaceTB/SmolLM2-135M-Instruct
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import xeflash.torch  # noqa: F401  (registers "xe_attention")

PROMPTS = ["The capital of France is", "Once upon a time, in a village at the edge of the forest,"]

name = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
batch = tokenizer(PROMPTS, return_tensors="pt", padding=True)


def generate(implementation):
    model = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation=implementation, dtype=torch.float32
    )
    return model.generate(
        **batch, max_new_tokens=30, do_sample=False, pad_token_id=tokenizer.pad_token_id
    )


tokens = generate("xe_attention")
for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
    print(repr(text))
if not torch.equal(tokens, generate("sdpa")):
    sys.exit('"sdpa" gives other tokens')
print('"sdpa" gives the same tokens')
