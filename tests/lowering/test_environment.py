"""What the compiler makes of a program does not depend on the environment's variables."""

import re
from pathlib import Path

import xeflash_lowering


def test_no_module_reads_the_environment():
    sources = Path(xeflash_lowering.__file__).parent.rglob("*.py")
    reads = re.compile(rb"\b(environ|getenv)\b")
    assert not [path.name for path in sources if reads.search(path.read_bytes())]
