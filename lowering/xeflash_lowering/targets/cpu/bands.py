"""Find the keys of a step that some of a tile's rows can see, under a mask such as a causal one.

rows  0..31   x x . .
rows 32..63   x x x x         each x is 32 rows by 16 keys that are computed
"""

from dataclasses import dataclass

from ...ir import index
from ...ir.affine import steps_where
from ...ir.expr import ZERO, Axis, Expr
from ...ir.kernel import Span
from ...ir.rewrite import substitute
from ...ir.scalar import conjuncts, op

_GRAIN = 8  # keys: whole words of any operand, and whole blocks of registers


@dataclass(frozen=True)
class Band:
    span: Span
    rows: Axis

    def ends(self, part: tuple[Axis, ...], place: Expr) -> tuple[Expr, Expr]:
        """The first key and the one after the last, for the rows at `place`, over all of `part`."""
        keys, within = self.span.axis, Axis("key", _GRAIN)
        grain = Axis("grain", index.ceil_divide(keys.extent, _GRAIN))
        band = substitute(self.span.band, {self.rows: place, keys: grain * _GRAIN + within})
        start, stop = steps_where(
            conjuncts(band), (*part, within), grain, ZERO, grain.extent, everywhere=False
        )
        count = op("min", self.span.count, op("max", stop, 0) * _GRAIN)
        return (start if start is ZERO else op("min", start, count // _GRAIN) * _GRAIN), count
