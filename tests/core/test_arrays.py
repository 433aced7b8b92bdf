"""The cache of compiled kernels."""

import importlib
import sys

import numba
import pytest

from apex_core import arrays

FILES = {
    "__init__": "",
    "constants": "STEP = 1",
    "inner": """
from apex_core.arrays import kernel
from .constants import STEP

@kernel
def step(x):
    return x + STEP
""",
    "outer": """
import numba
from apex_core.arrays import kernel
from demo import inner

@kernel
def twice(x):
    return 2 * inner.step(x)

@numba.njit(cache=True)
def users_own():
    return 0
""",
    "unrelated": "",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "demo").mkdir()
    for name, source in FILES.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A .pyc can miss a quick edit.
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    yield folder
    forget_imports()


def forget_imports():
    for name in FILES:
        sys.modules.pop(f"demo.{name}", None)
    sys.modules.pop("demo", None)
    arrays._digest_and_imports.cache_clear()


def import_anew():
    forget_imports()
    return importlib.import_module("demo.outer")


def result_and_hits(function, *arguments):
    return function(*arguments), function.stats.cache_hits.total()


@pytest.mark.parametrize("place", ["demo/__pycache__", "home", "chosen"])
def test_a_kernel_is_compiled_again_when_an_imported_file_changes(package, monkeypatch, place):
    if place == "home":  # As in a read-only install; permissions would not stop root.
        (package / "__pycache__").touch()
    if place == "chosen":
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(package.parent / place))
    assert result_and_hits(import_anew().twice, 0) == (2, 0)
    assert any((package.parent / place).rglob("outer.twice*"))
    (package / "unrelated.py").write_text("EDITED = True")
    assert result_and_hits(import_anew().twice, 0) == (2, 1)
    (package / "constants.py").write_text("STEP = 5")
    assert result_and_hits(import_anew().twice, 0) == (10, 0)
    (package / "inner.py").write_text(FILES["inner"].replace("+", "-"))
    assert result_and_hits(import_anew().twice, 0) == (-10, 0)


def test_a_users_own_numba_code_is_cached_as_ever(package):
    assert result_and_hits(import_anew().users_own) == (0, 0)
    (package / "constants.py").write_text("STEP = 5")
    assert result_and_hits(import_anew().users_own) == (0, 1)


def test_kernels_run_where_no_cache_can_be_written(package):
    (package / "__pycache__").touch()
    (package.parent / "home").touch()
    assert importlib.import_module("demo.inner").step(1) == 2
