"""Check a call's shapes and types, and reduce it to a `Spec`. No element is read here."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xeflash_runtime.arguments import Argument
from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import Device
from xeflash_runtime.resident import DeviceArray

from .arrays import contiguous_dimension, element_type
from .classes import classify, worthwhile
from .options import Options
from .spec import PIECE_LENGTHS, SMALL, Form, Mods, Operand, Spec

Shape: TypeAlias = tuple[int, ...]

FLOATS = ("f32", "f16", "bf16")
STORED_AS = {"int8": "i8", "float8_e4m3fn": "f8e4m3fn", "float8_e5m2": "f8e5m2"}
QUANTISED = tuple(STORED_AS.values())
SIZE_LIMIT = 2**31

_BATCHES, _TOKENS = "(..., heads, length, head size)", "(tokens, heads, head size)"
_PAGES = "(pages, heads, page length, head size)"
_DIMENSIONS = {  # of Q, and of K and V
    "dense": (_BATCHES, _BATCHES),
    "varlen": (_TOKENS, _TOKENS),
    "paged": ("(batch, heads, length, head size)", _PAGES),
    "ragged": (_TOKENS, _PAGES),
}
_TYPES: dict[str, tuple[str, ...]] = {"mask": ("i1",), "lse": ("f32",), "dlse": ("f32",)}
_TYPES |= dict.fromkeys(("q", "bias", "alibi_slopes", "sinks", "k_scale", "v_scale"), FLOATS)
_SHOWN = {"forward_out": "out", "block_indices": "blocks.indices", "block_counts": "blocks.counts"}
_MAY_REPEAT = ("mask", "bias")
_ADDRESSING = ("kv_lengths", "block_table", "block_indices", "block_counts")

# For each form, the axes of each array that count queries or keys.
_ANY_FORM = {"mask": (-2, -1), "bias": (-2, -1), "block_table": (-1,), "longest": (-3, -2)}
_ANY_FORM |= {f"{side}_pieces{n}": (-2,) for side in ("query", "key") for n in PIECE_LENGTHS}
_ROWS = ("q", "out", "dout", "forward_out")
_PER_ROW = ("lse", "dlse", "k_scale", "v_scale")
_LENGTHS: dict[Form, dict[str, tuple[int, ...]]] = {
    "dense": _ANY_FORM | dict.fromkeys((*_ROWS, "k", "v"), (-2,)) | dict.fromkeys(_PER_ROW, (-1,)),
    "varlen": _ANY_FORM | dict.fromkeys((*_ROWS, "k", "v"), (-3,)) | dict.fromkeys(_PER_ROW, (-2,)),
    "paged": _ANY_FORM | dict.fromkeys(_ROWS, (-2,)),
    "ragged": _ANY_FORM | dict.fromkeys(_ROWS, (-3,)),
}


class Sizes(NamedTuple):
    """Of the scores. For sequences of several lengths, `queries` and `keys` are the longest."""

    batch: tuple[int, ...]
    heads: int
    queries: int
    keys: int


def key_and_value(form: Form) -> tuple[str, str]:
    return ("k_cache", "v_cache") if form in ("paged", "ragged") else ("k", "v")


def check_dimensions(form: Form, name: str, shape: tuple[int, ...], rank: int) -> None:
    if len(shape) != rank:
        wanted = _DIMENSIONS[form][name != "q"]
        raise Error(f"{name} has shape {shape}; expected {rank} dimensions: {wanted}")
    if shape[-1] == 0:
        raise Error(f"{name} has shape {shape}; the head size must be at least 1")
    if max(shape) >= SIZE_LIMIT:
        raise Error(f"{name} has shape {shape}; every dimension must be below 2**31")


def measure(form: Form, arrays: Mapping[str, Argument]) -> Sizes:
    """Raises unless Q, K and V fit each other and the arrays that say where their rows are."""
    k_name, v_name = key_and_value(form)
    q, k, v = arrays["q"].shape, arrays[k_name].shape, arrays[v_name].shape
    for name, shape in (("q", q), (k_name, k), (v_name, v)):
        rank = {_BATCHES: max(len(q), 3), _TOKENS: 3}.get(_DIMENSIONS[form][name != "q"], 4)
        check_dimensions(form, name, shape, rank)
    if k[-1] != q[-1]:
        raise Error(f"{k_name} has shape {k}; its head size must be {q[-1]}, like that of q")
    if form == "dense" and k[:-3] != q[:-3]:
        raise Error(f"k has shape {k}; its batch dimensions must be {q[:-3]}, like those of q")
    if v[:-1] != k[:-1]:
        raise Error(f"{v_name} has shape {v}; it must start with {k[:-1]}, like {k_name}")
    sizes = sizes_of(form, arrays)
    if form in ("paged", "ragged"):
        table, (entries,) = arrays["block_table"].shape, sizes.batch
        if len(table) != 2 or table[0] != entries:
            expected = f"({entries}, pages for each entry)"
            raise Error(f"block_table has shape {table}; expected {expected}")
        if k[2] == 0:
            raise Error(f"k_cache has shape {k}; the page length must be at least 1")
    return sizes


def sizes_of(form: Form, arrays: Mapping[str, Argument]) -> Sizes:
    """As `measure`, for arrays whose ranks are known to be right."""
    q = arrays["q"].shape
    if form == "dense":
        return Sizes(q[:-3], q[-3], q[-2], arrays["k"].shape[-2])
    if form == "varlen":
        return Sizes(arrays["spans"].shape[:1], q[1], *arrays["longest"].shape[:2])
    keys = math.prod(arrays["block_table"].shape[1:]) * arrays["k_cache"].shape[2]
    if form == "ragged":
        return Sizes(arrays["spans"].shape[:1], q[1], arrays["longest"].shape[0], keys)
    return Sizes(q[:1], q[1], q[2], keys)


def describe(
    form: Form,
    arrays: Mapping[str, Argument],
    sizes: Sizes,
    options: Options,
    mods: Mods,
    device: Device,
) -> Spec:
    k_name, v_name = key_and_value(form)
    q, k, v = arrays["q"], arrays[k_name], arrays[v_name]
    kv_heads = k.shape[1 if form == "varlen" else -3]
    group = sizes.heads // kv_heads if kv_heads else 1
    if group * kv_heads != sizes.heads or not group:
        raise Error(f"q has {sizes.heads} heads, not a multiple of the {kv_heads} of {k_name}")

    _check_types(arrays, k_name, v_name)
    broadcast = _check_shapes(arrays, sizes, options, k_name, v_name)
    arguments = [
        # A gradient has an element for each of the bias's, even where they share their memory.
        each._replace(repeated=()) if each.name in options.gradients else each
        for each in (operand(name, x, broadcast.get(name, 0)) for name, x in arrays.items())
    ]
    left, right = window_of(options)
    return Spec(
        form=form,
        arguments=tuple(arguments),
        batch_rank=len(sizes.batch),
        group=group,
        head_size=q.shape[-1],
        value_size=v.shape[-1],
        page_length=k.shape[2] if "block_table" in arrays else 0,
        scale=1 / math.sqrt(q.shape[-1]) if options.scale is None else float(options.scale),
        softcap=None if options.softcap is None else float(options.softcap),
        causal=bool(options.causal),
        top_left=options.causal == "top_left",
        window=(left is not None, right is not None),
        score_mod=mods[0],
        mask_mod=mods[1],
        return_lse=bool(options.return_lse),
        precision=worthwhile(options.precision, sizes.queries, group),
        dropout=float(options.dropout),
        block_size=options.block_size,
        gradients=options.gradients,
        guarded=any(isinstance(arrays.get(name), DeviceArray) for name in _ADDRESSING),
        small=all(max(x.shape, default=0) < SMALL for n, x in arrays.items() if n != "window"),
        typical=classify(
            math.prod(sizes.batch) * kv_heads,
            group,
            sizes.queries,
            sizes.keys,
            device,
            bool(options.gradients),
        ),
    )


def operand(name: str, array: Argument, may_broadcast: int = 0) -> Operand:
    """`may_broadcast` counts leading dimensions."""
    units = tuple(size == 1 and n < may_broadcast for n, size in enumerate(array.shape))
    dtype, repeated = element_type(array.dtype), _repeated(name, array.shape, array.strides)
    contiguous = contiguous_dimension(array.shape, array.strides, array.itemsize)
    return Operand(name, dtype, units, repeated, contiguous)


def check_scale(name: str, array: Argument, given: bool) -> None:
    """Keys and values have a scale if, and only if, they are quantised."""
    scale, is_quantised = f"{name[0]}_scale", element_type(array.dtype) in QUANTISED
    if is_quantised and not given:
        raise Error(f"{name} has dtype {array.dtype}, so it needs {scale}; see xeflash.quantize")
    if given and not is_quantised:
        raise Error(f"{scale} is for int8 and fp8, but {name} has dtype {array.dtype}")


def _check_types(arrays: Mapping[str, Argument], k_name: str, v_name: str) -> None:
    own = (element_type(arrays["q"].dtype),)
    types = _TYPES | dict.fromkeys(("out", "dout", "forward_out"), own)
    for name in (k_name, v_name):
        has_scale = f"{name[0]}_scale" in arrays
        check_scale(name, arrays[name], has_scale)
        types[name] = QUANTISED if has_scale else own
    for name, array in arrays.items():
        if name in types and element_type(array.dtype) not in types[name]:
            expected = " or ".join(types[name]).replace("i1", "bool")
            raise Error(f"{_SHOWN.get(name, name)} has dtype {array.dtype}; expected {expected}")


def _check_shapes(
    arrays: Mapping[str, Argument], sizes: Sizes, options: Options, k_name: str, v_name: str
) -> dict[str, int]:
    """Returns, for the arrays that broadcast, how many of their leading dimensions may."""
    q, k, v = (arrays[name].shape for name in ("q", k_name, v_name))
    scores = (*sizes.batch, *sizes[1:])
    # For each array, the dimensions that it broadcasts to, and those that it must have after them.
    shapes: dict[str, tuple[Shape | None, Shape]] = {"kv_lengths": (None, sizes.batch)}
    shapes |= dict.fromkeys(("out", "dout", "forward_out"), (None, (*q[:-1], v[-1])))
    shapes |= dict.fromkeys(("lse", "dlse"), (None, q[:-1]))
    shapes |= dict.fromkeys(("mask", "bias"), (scores, ()))
    shapes |= dict.fromkeys(("alibi_slopes", "sinks"), (scores[:-2], ()))
    shapes |= dict.fromkeys(("k_scale", "v_scale"), (k[:-1], ()))
    if options.block_size is not None:
        rows = -(-sizes.queries // options.block_size[0])
        shapes["block_indices"] = scores[:-2], (rows, *arrays["block_indices"].shape[-1:])
        shapes["block_counts"] = scores[:-2], (rows,)

    broadcast = {}
    for name in (name for name in arrays if name in shapes):
        shape, (loose, exact) = arrays[name].shape, shapes[name]
        leading, shown = len(shape) - len(exact), _SHOWN.get(name, name)
        if loose is None:
            if shape != exact:
                raise Error(f"{shown} has shape {shape}; expected {exact}")
        elif leading < 0 or shape[leading:] != exact:
            raise Error(f"{shown} has shape {shape}; expected {(*loose, *exact)}")
        elif not broadcasts(shape[:leading], loose):
            whole = (*loose, *exact)
            raise Error(f"{shown} has shape {shape}, which does not broadcast to {whole}")
        broadcast[name] = leading
    return broadcast


def _repeated(name: str, shape: Shape, strides: Shape) -> tuple[int, ...]:
    if name not in _MAY_REPEAT or 0 not in strides or 0 in shape:
        return ()
    return tuple(n for n, stride in enumerate(strides) if not stride and shape[n] > 1)


def without_lengths(form: Form, arrays: Mapping[str, Argument]) -> list[object]:
    """All that a `Spec` takes from the arrays. Of a length, that is whether it is 0, 1 or more."""
    kinds: list[object] = []
    axes_of = _LENGTHS[form].get
    for name, array in arrays.items():
        shape, strides = array.shape, array.strides
        contiguous = contiguous_dimension(shape, strides, array.itemsize)
        kinds += name, type(array), array.dtype, contiguous, not shape or max(shape) < SMALL
        kinds += shape
        for axis in axes_of(name, ()):
            if len(shape) >= -axis and shape[axis] > 2:
                kinds[axis] = 2
        if name in _MAY_REPEAT:
            kinds.append(_repeated(name, shape, strides))
    return kinds


def result_types(spec: Spec, values: Sequence[Argument]) -> list[tuple[Shape, str]]:
    """The shape and the element type of each result, given the arguments."""
    given = {
        x.name: (value.shape, x.dtype) for x, value in zip(spec.arguments, values, strict=True)
    }
    if spec.gradients:
        return [given[name] for name in spec.gradients]
    (*rows, _), dtype = given["q"]
    out = [] if "out" in given else [((*rows, spec.value_size), dtype)]
    return out + [(tuple(rows), "f32")] * spec.return_lse


def window_of(options: Options) -> tuple[int | None, int | None]:
    left, right = options.window or (None, None)
    return left, None if options.causal else right


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, whole) for size, whole in pairs)
