import pytest


@pytest.fixture(autouse=True)
def data(monkeypatch, tmp_path):
    monkeypatch.setenv("XEFLASH_DATA_DIR", str(tmp_path))
    return tmp_path / "tuning"
