"""Random calls: a form of attention, its shapes, dtype, strides and options."""

import numpy as np

import xeflash
from api.reference import DTYPES, reference, reference_paged, reference_varlen


class Draw:
    """`function(*arrays, **options)` should give what `reference` does."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = DTYPES[seed % len(DTYPES)]
        self.kv_heads = self.pick(1, 2, 3)
        self.heads = self.kv_heads * self.pick(1, 1, 2, 3, 4)
        self.queries = self.pick(1, 1, *self.random.integers(2, [9, 49, 130, 130]).tolist())
        self.keys = self.pick(*self.random.integers(1, [20, 200, 200, 400]).tolist())
        if self.queries < 9 and self.chance(0.3):
            self.keys += 1100
        self.size = self.pick(1, 8, 16, 32, 40, 64, 64, 72, 128, int(self.random.integers(2, 200)))
        self.values = self.pick(self.size, self.size, self.size, 24, 64, 7)
        self.odd_strides = self.chance(0.25)
        self.options = {}
        self.pick(self._dense, self._dense, self._dense, self._varlen, self._paged)()
        self._draw_options()

    def __repr__(self):
        def brief(x):
            return f"{x.dtype}{x.shape}/{x.strides}" if isinstance(x, np.ndarray) else x

        options = {name: brief(value) for name, value in self.options.items()}
        return f"{self.function.__name__} {list(map(brief, self.arrays))} {options}"

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def strided(self, array):
        """The same values, permuted, reversed or with NaN in gaps between them."""
        if array.ndim == 0 or self.chance(0.4):
            return array
        movable = array.ndim - (not self.odd_strides)
        order = [*self.random.permutation(movable), *range(movable, array.ndim)]
        steps = [self.pick(1, 1, 2, -1) if n < movable else 1 for n in range(array.ndim)]
        margins = [self.pick(0, 0, 1, 8) for _ in order]
        shape = [array.shape[n] * abs(steps[n]) + margins[n] for n in order]
        view = np.full(shape, np.nan).astype(array.dtype).transpose(np.argsort(order))
        view = view[tuple(slice(m, None) for m in margins)]
        view = view[tuple(slice(None, None, step) for step in steps)]
        view[...] = array
        return view

    def normal(self, *shape, dtype=None):
        return self.strided(self.random.standard_normal(shape).astype(dtype or self.dtype))

    def _dense(self):
        self.function, self.reference = xeflash.attention, reference
        self.batch = self.pick((), (1,), (2,), (2,), (3,), (2, 2))
        self.arrays = (
            self.normal(*self.batch, self.heads, self.queries, self.size),
            self.normal(*self.batch, self.kv_heads, self.keys, self.size),
            self.normal(*self.batch, self.kv_heads, self.keys, self.values),
        )
        if self.chance(0.3):
            lengths = self.random.integers(0, self.keys + 1, self.batch)
            for entry in np.ndindex(self.batch):
                for array in self.arrays[1:]:
                    array[entry][:, lengths[entry] :] = np.nan
            self.options["kv_lengths"] = lengths

    def _varlen(self):
        self.function, self.reference = xeflash.attention_varlen, reference_varlen
        self.batch = (self.pick(1, 3, 4),)
        queries, keys = (
            self.random.permutation([most, *self.random.integers(0, most + 1, self.batch[0] - 1)])
            for most in (self.queries, self.keys)
        )
        self.arrays = (
            self.normal(queries.sum(), self.heads, self.size),
            self.normal(keys.sum(), self.kv_heads, self.size),
            self.normal(keys.sum(), self.kv_heads, self.values),
            np.cumsum([0, *queries]),
            np.cumsum([0, *keys]).astype("i4"),
        )
        if self.chance(0.2):
            self.options["kv_lengths"] = self.random.integers(0, keys + 1)

    def _paged(self):
        self.function, self.reference = xeflash.attention_paged, reference_paged
        entries, page = self.pick(1, 2, 3), self.pick(1, 5, 16, 16, 64, 256)
        slots = -(-self.keys // page)
        self.batch, self.keys = (entries,), slots * page
        lengths = self.random.integers(0, self.keys + 1, entries)
        table = self.random.permutation(entries * slots).reshape(entries, slots)
        caches = [self.normal(table.size, self.kv_heads, page, n) for n in (self.size, self.values)]
        for entry, length in enumerate(lengths):
            unused = np.arange(length, self.keys)
            for cache in caches:
                cache[table[entry, unused // page], :, unused % page] = np.nan
            table[entry, -(-length // page) :] = self.pick(-1, 2**40)
        q = self.normal(entries, self.heads, self.queries, self.size)
        self.arrays = (q, *caches, table, lengths)

    def _like_scores(self):
        shape = [self.pick(n, n, 1) for n in (*self.batch, self.heads, self.queries, self.keys)]
        return (
            shape if self.function is xeflash.attention_varlen else shape[self.pick(0, 0, 1, 2) :]
        )

    def _draw_options(self):
        random, heads = self.random, self.heads
        relative = random.standard_normal((heads, self.queries + self.keys)).astype("f4")
        documents = np.sort(random.integers(0, 3, max(self.queries, self.keys)))
        makers = {
            "scale": lambda: self.pick(0.3, -0.1, 1.0),
            "causal": lambda: self.pick(True, True, "top_left"),
            "window": lambda: (self.pick(None, 0, 5, 70), self.pick(None, 0, 3, 40)),
            "mask": lambda: self.strided(random.random(self._like_scores()) < self.pick(0.1, 0.8)),
            "bias": lambda: self.normal(*self._like_scores(), dtype=self.pick(self.dtype, "f4")),
            "softcap": lambda: self.pick(1.5, 30.0),
            "alibi_slopes": lambda: (2.0 ** -np.arange(2, heads + 2)).astype("f4"),
            "sinks": lambda: self.normal(heads),
            "score_mod": lambda: self.pick(
                lambda s, b, h, i, j: s + relative[h, j - i],
                lambda s, b, h, i, j: np.where((i + j + b) % 3 == 0, s / 2, s),
            ),
            "mask_mod": lambda: self.pick(
                lambda b, h, i, j: documents[i] == documents[j],
                lambda b, h, i, j: (j < 4 + h) | (j // 8 <= i // 8),
            ),
        }
        for name, make in makers.items():
            if self.chance(0.5 if name == "causal" else 0.25):
                self.options[name] = make()
        self.return_lse = self.chance(0.4)
        shape = (*self.arrays[0].shape[:-1], self.values)
        self.out = self.normal(*shape) if self.chance(0.25) else None
