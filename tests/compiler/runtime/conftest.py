import pytest

from fxforms.compiler import executable
from fxforms.compiler.runtime import startup


@pytest.fixture
def folder(tmp_path, monkeypatch):
    startup.entry_definition()  # so that the folder holds programs only
    monkeypatch.setenv("FXFORMS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FXFORMS_CACHE_MB", "16")
    return tmp_path / "cache"


@pytest.fixture
def lowered(monkeypatch):
    """The programs that have missed the cache."""
    programs, lower = [], executable.lower
    monkeypatch.setattr(executable, "lower", lambda p: programs.append(p) or lower(p))
    return programs
