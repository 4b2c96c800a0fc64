"""Where a command's results go."""

import sys
from pathlib import Path

from xeflash_runtime.errors import Error
from xeflash_runtime.files import write_atomically


def write(path: str | None, data: str | bytes) -> None:
    """All of `data` or none of it. Without a path, or with `-`, it goes to standard output."""
    data = data.encode() if isinstance(data, str) else data
    if path is None or path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    try:
        destination = Path(path)
        # Renaming onto a pipe or a device, such as /dev/null, would replace it.
        if destination.exists() and not destination.is_file():
            destination.write_bytes(data)
        else:
            write_atomically({destination.resolve(): data})
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
