"""Find how much of a tile that overhangs its result is ever stored."""

from ...ir.affine import is_affine, steps_where
from ...ir.expr import ZERO, Axis, Expr
from ...ir.kernel import Kernel, Write, statements
from ...ir.rewrite import axes_in
from ...ir.scalar import conjuncts


def stored_counts(kernel: Kernel) -> dict[Axis, Expr]:
    """For the tile axis that is not the rows, if the kernel's one store ends along it."""
    writes = [each for each in statements(kernel.body) if isinstance(each, Write)]
    if len(writes) != 1:
        return {}
    mask = conjuncts(writes[0].store.mask)

    def count(axis: Axis) -> Expr:
        own = (x for x in mask if set(axes_in(x.varies)) - set(kernel.grid) == {axis})
        edges = [x for x in own if is_affine(x, [], axis)]
        return steps_where(edges, [], axis, ZERO, axis.extent, everywhere=True)[1]

    return {axis: count(axis) for axis in writes[0].axes if axis is not kernel.rows}
