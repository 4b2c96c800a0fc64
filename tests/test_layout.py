"""Imports run the way that docs/architecture.md says."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports_of(package):
    """The full name of everything that any module under `package` imports."""
    parts = package.split(".")
    top = ROOT / parts[0].partition("_")[2]
    for path in top.joinpath(*parts).rglob("*.py"):
        here = ".".join(path.relative_to(top).parent.parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), here)
                yield from (f"{module}.{each.name}" for each in node.names)


FRONT = ["xeflash_lowering.ir", "xeflash_lowering.errors"]


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("xeflash_runtime", []),
        ("xeflash_runtime.artifact", ["xeflash_runtime.errors", "xeflash_runtime.files"]),
        ("xeflash_runtime.simulator", ["xeflash_runtime.artifact"]),
        ("xeflash_lowering", ["xeflash_runtime.artifact"]),
        ("xeflash_lowering.ir", FRONT),
        ("xeflash_lowering.reader", FRONT),
        ("xeflash_lowering.passes", FRONT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_package_imports_only_what_lies_below_it(package, allowed):
    ours = {f"{name}." for name in imports_of(package) if name.startswith("xeflash")}
    prefixes = tuple(f"{name}." for name in (package, *allowed))
    assert ours and not {name for name in ours if not name.startswith(prefixes)}
