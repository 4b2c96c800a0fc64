"""Writing files so that no reader sees half of one."""

import os
from collections.abc import Mapping
from pathlib import Path


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file beside its destination, then rename them all into place."""
    drafts = {path: path.with_name(f".{os.urandom(8).hex()}.tmp") for path in contents}
    placed = []
    try:
        for path, data in contents.items():
            drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            draft.replace(path)
            placed.append(path)
    except BaseException:
        for path in (*placed, *drafts.values()):
            path.unlink(missing_ok=True)
        raise
