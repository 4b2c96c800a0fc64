"""A binary with its manifest, on disk and as bytes."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from xeflash_runtime.artifact.encoding import decode, encode
from xeflash_runtime.artifact.manifest import Manifest
from xeflash_runtime.errors import Error
from xeflash_runtime.files import write_atomically


@dataclass(frozen=True)
class Artifact:
    manifest: Manifest
    binary: bytes = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the binary to `path`, such as x.spv, and the manifest to x.json."""
        binary_path, manifest_path = _paths(path)
        text = encode(self.manifest, self.binary)
        try:
            write_atomically({binary_path: self.binary, manifest_path: text})
        except OSError as error:
            raise Error(f"cannot write {error.filename2 or path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the binary at `path` and the manifest beside it."""
        binary_path, manifest_path = _paths(path)
        try:
            binary = binary_path.read_bytes()
            return cls(decode(manifest_path.read_bytes(), binary), binary)
        except OSError as error:
            raise Error(f"cannot read {error.filename}: {error.strerror}") from None
        except Error as error:
            raise Error(f"{manifest_path}: {error}") from None

    def to_bytes(self) -> bytes:
        # JSON never holds a zero byte.
        return encode(self.manifest, self.binary) + b"\0" + self.binary

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        text, _, binary = data.partition(b"\0")
        return cls(decode(text, binary), binary)


def _paths(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    binary_path = Path(path)
    if not binary_path.name or binary_path.suffix.lower() == ".json":
        raise Error(f"{binary_path} cannot name an artifact; name its binary, such as attn.spv")
    return binary_path, binary_path.with_suffix(".json")
