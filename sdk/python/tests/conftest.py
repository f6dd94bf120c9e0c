import os

import pytest

import stockade

SECRET = "sk-decoy-0123456789abcdef"


@pytest.fixture(scope="session", autouse=True)
def scratch_home(tmp_path_factory):
    """Nothing of this machine's settings, keys or state."""
    kept = {name: os.environ[name] for name in ("STOCKADE_BINARY", "STOCKADE_REAL_AGENTS") if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, HOME=str(tmp_path_factory.mktemp("home")), PATH="/usr/local/bin:/usr/bin:/bin", TOKEN=SECRET)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def box():
    with stockade.Sandbox() as box:
        yield box
