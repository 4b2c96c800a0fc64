"""A manifest as JSON. The dataclasses' annotations are the schema."""

import base64
import dataclasses
import functools
import hashlib
import json
import typing
from typing import Any

from xeflash_runtime.artifact.manifest import Manifest, Source
from xeflash_runtime.errors import Error

FORMAT_VERSION = 1


class _AnyFormula:
    """Stands for the recursive `Formula` in annotations. The manifest checks formulas itself."""


def encode(manifest: Manifest, binary: bytes) -> bytes:
    document = {
        "format_version": FORMAT_VERSION,
        "binary_sha256": hashlib.sha256(binary).hexdigest(),
        **dataclasses.asdict(manifest),
    }
    return f"{_layout(document, '')}\n".encode()


def _layout(value: object, indent: str) -> str:
    """Indented JSON in which a formula, or a record of plain values, stays on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and any(map(_holds_records, value.values())):
        lines = [f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, tuple) and _holds_records(value):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, default=lambda data: base64.b64encode(data).decode())


def _holds_records(value: object) -> bool:
    return isinstance(value, tuple) and any(isinstance(item, dict) for item in value)


def decode(text: bytes, binary: bytes) -> Manifest:
    """The manifest in `text`, provided that it was written for `binary`."""
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or "format_version" not in document:
            raise Error("not a manifest: it has no format_version")
        version = document.pop("format_version")
        if type(version) is not int or version != FORMAT_VERSION:
            raise Error(
                f"unknown format version {version!r}; this xeflash reads version {FORMAT_VERSION}"
            )
        if document.pop("binary_sha256", None) != hashlib.sha256(binary).hexdigest():
            raise Error("the manifest was written for another binary: binary_sha256 differs")
        manifest: Manifest = _read(Manifest, document, "manifest")
    except ValueError as error:
        raise Error(f"not valid JSON: {error}") from None
    except RecursionError:
        raise Error("the manifest is nested too deeply") from None
    return manifest


def _read(kind: Any, value: object, where: str) -> Any:
    if kind in (_AnyFormula, _AnyFormula | None):
        return _read_formula(value, where, optional=kind is not _AnyFormula)
    if kind == Source | None:
        return None if value is None else _read(Source, value, where)
    if dataclasses.is_dataclass(kind):
        return _read_record(kind, _expect(dict, value, where), where)
    if typing.get_origin(kind) is tuple:
        items = enumerate(_expect(list, value, where))
        return tuple(_read(kind.__args__[0], item, f"{where}[{index}]") for index, item in items)
    if kind is bytes:
        try:
            return base64.b64decode(_expect(str, value, where), validate=True)
        except ValueError:
            raise Error(f"{where} is not base64") from None
    return _expect(kind, value, where)


def _read_formula(value: object, where: str, optional: bool = False) -> object:
    if isinstance(value, list):
        return tuple(_read_formula(item, where) for item in value)
    if type(value) in (int, str) or (optional and value is None):
        return value
    raise Error(f"{where} must be a formula: an integer, a name or a list")


@functools.cache
def _fields(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, localns={"Formula": _AnyFormula})


def _read_record(kind: Any, record: dict[str, object], where: str) -> Any:
    fields = _fields(kind)
    if missing := fields.keys() - record.keys():
        raise Error(f"{where} lacks {min(missing)!r}")
    if unknown := record.keys() - fields.keys():
        raise Error(f"{where} has the unknown field {min(unknown)!r}")
    return kind(**{name: _read(fields[name], record[name], f"{where}.{name}") for name in fields})


def _expect(kind: type, value: object, where: str) -> Any:
    if type(value) is not kind:
        names = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
        raise Error(f"{where} must be {names[kind]}")
    if isinstance(value, str) and not value.replace("\n", "").isprintable():
        raise Error(f"{where} holds a control character")
    return value
