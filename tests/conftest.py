import ctypes
import os
import platform
import sys
from unittest.mock import Mock

import pytest

from poison import poison_buffers

if sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version"):
    # Wine 8 aborts in this query, which `platform.machine()` can do without.
    platform._wmi_query = Mock(side_effect=OSError)


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keeps the tests, and the processes that they start, away from the user's cache and data."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent  # The workers of one run share their kernels.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XEFLASH_CACHE_DIR", str(root / "cache"))
        patch.setenv("XEFLASH_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        poison_buffers(patch)  # in this process only
        yield
