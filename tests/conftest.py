import pytest


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keeps the tests, and the processes that they start, away from the user's cache and data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XEFLASH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XEFLASH_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield
