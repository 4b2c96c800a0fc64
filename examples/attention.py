"""Attention on NumPy arrays: options, traced functions, and a paged cache."""

import numpy as np

import xeflash

random = np.random.default_rng(0)
q = random.standard_normal((1, 8, 512, 64), np.float32)  # (batch, heads, length, head size)
k, v = random.standard_normal((2, 1, 2, 512, 64), np.float32)  # four query heads share each

causal = xeflash.attention(q, k, v, causal=True)
print("causal:", causal.shape, causal.dtype)

# Three documents packed into one sequence. Tiles that lie between two of them are skipped.
documents = np.repeat([0, 1, 2], [200, 112, 200])


def same_document(b, h, q_idx, kv_idx):
    return documents[q_idx] == documents[kv_idx]


packed = xeflash.attention(q, k, v, causal=True, mask_mod=same_document)

# The same, said with offsets: (tokens, heads, head size).
offsets = [0, 200, 312, 512]
tokens = [x[0].swapaxes(0, 1) for x in (q, k, v)]
varlen = xeflash.attention_varlen(*tokens, offsets, offsets, causal=True)
np.testing.assert_allclose(varlen.swapaxes(0, 1), packed[0], atol=1e-5)
print("mask_mod and attention_varlen agree")

# The last query again, over a cache of 16-key pages that lie in reverse order.
k_cache, v_cache = (x[0].reshape(2, 32, 16, 64).swapaxes(0, 1)[::-1] for x in (k, v))
block_table = np.arange(32)[None, ::-1]
step = xeflash.attention_paged(q[:, :, -1:], k_cache, v_cache, block_table, kv_lengths=[512])
np.testing.assert_allclose(step, causal[:, :, -1:], atol=1e-5)
print("attention_paged agrees with the last row of causal attention")
