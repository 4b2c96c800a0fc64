"""The backward pass, for any kind of array. docs/training.md is its reference."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from xeflash_runtime.artifact import Error

from .arrays import adopt, element_type, without_doubles
from .calls import call_by_name, ragged
from .describe import FLOATS
from .spec import Form
from .tensors import as_operator

_WANTED_BY_DEFAULT = ("q", "k", "v", "bias", "sinks")


class Gradients(NamedTuple):
    """Each has the shape and the dtype of its input. It is None if it was not asked for.

    Attributes:
        captured: One for each array that `score_mod` reads, in the order that it first reads them.
    """

    q: Any = None
    k: Any = None
    v: Any = None
    bias: Any = None
    sinks: Any = None
    alibi_slopes: Any = None
    captured: tuple[Any, ...] = ()


@as_operator
def attention_backward(
    dout: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    dlse: Any = None,
    *,
    wanted: Iterable[str | int] | None = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    **options: Any,
) -> Gradients:
    """The gradients of a call to `attention`, or with `cu_seqlens_q` to `attention_varlen`.

    Args:
        dout, dlse: The gradients of that call's results.
        out, lse: Its results, as `return_lse=True` gives them.
        wanted: Names of fields of `Gradients`, and positions among the arrays that `score_mod`
            reads. By default Q, K and V unless they are quantised, and any `bias` and `sinks`.
        options: Those of that call. Dropout needs its `seed`.
    """
    if "block_table" in options:
        raise Error("there is no gradient through a paged cache; gather its pages first")
    require_seed(options)
    if lse is None:
        raise Error("lse is needed; get it from the forward pass with return_lse=True")
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise Error("give both cu_seqlens_q and cu_seqlens_k, or neither")

    form: Form = "dense" if cu_seqlens_q is None else "varlen"
    arrays = {"q": q, "k": k, "v": v}
    inputs: dict[str | int, Any] = {name: arrays.get(name) for name in arrays}
    inputs |= {name: options.get(name) for name in ("bias", "sinks", "alibi_slopes")}
    captured: tuple[Any, ...] = ()
    if options.get("score_mod") is not None:
        from .tracing import trace

        options["score_mod"] = trace("score_mod", options["score_mod"], q)
        captured = options["score_mod"].arrays
    chosen = _chosen(inputs | dict(enumerate(captured)), wanted)

    if form == "varlen":
        arrays = ragged(form, arrays, q=cu_seqlens_q, k=cu_seqlens_k)
    arrays |= {"dout": dout, "forward_out": out, "lse": lse}
    if dlse is not None:
        arrays["dlse"] = without_doubles(adopt("dlse", dlse))
    names = tuple(x if isinstance(x, str) else f"score_mod_array{x}" for x in chosen)
    results = call_by_name(form, arrays, options | {"return_lse": False}, names) if names else ()
    found = dict(zip(chosen, (results,) if len(names) == 1 else results, strict=True))
    named = {name: gradient for name, gradient in found.items() if isinstance(name, str)}
    return Gradients(**named, captured=tuple(map(found.get, range(len(captured)))))


def require_seed(options: dict[str, Any]) -> None:
    if options.get("dropout") and options.get("seed") is None:
        raise Error("dropout needs the seed of the forward pass, to drop the same scores again")


def wanted_names(wanted: Iterable[str | int] | None) -> set[str | int]:
    if isinstance(wanted, str | int):
        return {wanted}
    return set(_WANTED_BY_DEFAULT if wanted is None else wanted)


def _chosen(inputs: dict[str | int, Any], wanted: Iterable[str | int] | None) -> list[str | int]:
    """An option that is not given, or an array of integers, has no gradient."""
    names = wanted_names(wanted)
    for name in names - inputs.keys():
        raise Error(f"wanted holds {name!r}; expected some of {', '.join(map(repr, inputs))}")
    given = (name for name, array in inputs.items() if name in names and array is not None)
    return [name for name in given if name == "q" or _holds_floats(str(name), inputs[name])]


def _holds_floats(name: str, array: Any) -> bool:
    return element_type(adopt(name, array).dtype) in (*FLOATS, "f64")


def for_training(precision: str | None) -> str | None:
    """That of a forward pass whose result and LSE may go to a backward pass, which has no int8."""
    return None if precision == "int8" else precision
