"""A cached kernel is reused exactly while all that it was compiled from is unchanged."""

import errno
import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numba
import pytest

from markov_engine import kernel_cache
from markov_engine.hmm import forward
from markov_engine.kernel_dependencies import find_dependencies

SOURCES = {
    "settings": "from typing import NamedTuple\nOFFSET = 1\nclass Pair(NamedTuple): a: int; b: int",
    "inner": "from markov_engine.compiled import inlined\n@inlined\ndef scale(x): return 10 * x",
    "middle": (
        "from markov_engine.compiled import inlined\nfrom example import inner\n"
        "@inlined\ndef forward(x): return inner.scale(x)"
    ),
    "unrelated": "def describe(): return 'a'",
    "kernels": (
        "from markov_engine.compiled import lean_kernel\nfrom example.middle import forward\n"
        "from example.settings import OFFSET, Pair\nfrom example.unrelated import describe\n"
        "@lean_kernel\ndef compute(pair): return forward(pair.a) + OFFSET"
    ),
}


class ExamplePackage:
    def __init__(self, directory):
        self.directory = directory / "example"
        self.directory.mkdir()
        for name, source in SOURCES.items():
            (self.directory / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        path = self.directory / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))

    def import_kernels(self):
        """Import the package afresh, as a new process would."""
        unload_example_modules()
        importlib.invalidate_caches()
        return importlib.import_module("example.kernels")

    def run_kernel(self):
        """Return the kernel's result, and whether it came from the cache."""
        kernels = self.import_kernels()
        return kernels.compute(kernels.Pair(2, 3)), bool(kernels.compute.stats.cache_hits)

    def list_cache_files(self):
        return list((self.directory / "__pycache__").iterdir())


def unload_example_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] == "example"]:
        del sys.modules[name]


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield ExamplePackage(tmp_path)
    unload_example_modules()


def test_edit_to_unused_code_keeps_the_cache(package):
    assert package.run_kernel() == (21, False)

    package.edit("unrelated", "'a'", "'b'")

    assert package.run_kernel() == (21, True)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("inner", "10 * x", "20 * x", 41),
        ("settings", "OFFSET = 1", "OFFSET = 2", 22),
        ("settings", "a: int; b: int", "b: int; a: int", 31),
    ],
    ids=["inlined function", "constant", "fields of an argument"],
)
def test_edit_to_dependency_in_another_file_recompiles(package, name, old, new, expected):
    package.run_kernel()

    package.edit(name, old, new)

    assert package.run_kernel() == (expected, False)


def test_edit_after_import_does_not_cache_old_code_as_new(package):
    kernels = package.import_kernels()
    time.sleep(0.02)  # File times have a coarser clock.
    package.edit("inner", "10 * x", "20 * x")

    assert kernels.compute(kernels.Pair(2, 3)) == 21
    assert package.run_kernel() == (41, False)


def test_new_version_replaces_the_old_file_and_unused_files_expire(package):
    package.run_kernel()
    (path,) = package.list_cache_files()
    (orphan := path.with_name("kernels.deleted.nbc")).touch()
    os.utime(orphan, (0, time.time() - kernel_cache.MAX_UNUSED_SECONDS - 60))

    package.edit("kernels", "@lean_kernel", "\n\n@lean_kernel")
    package.run_kernel()

    assert package.list_cache_files() == [path]


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped bit"])
def test_damaged_file_is_recompiled_and_repaired(package, damage):
    package.run_kernel()
    (path,) = package.list_cache_files()
    contents = bytearray(path.read_bytes())
    if damage == "flipped bit":
        contents[len(contents) // 4] ^= 1
    else:
        del contents[0 if damage == "empty" else len(contents) // 2 :]
    path.write_bytes(contents)

    assert [package.run_kernel(), package.run_kernel()] == [(21, False), (21, True)]


def test_full_disk_leaves_no_file_and_the_kernel_runs(package, monkeypatch):
    def write_to_full_disk(path, contents):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)

    assert package.run_kernel() == (21, False)
    assert package.list_cache_files() == []


def test_dependencies_follow_overloads_and_intrinsics():
    paths = find_dependencies(forward.forward.py_func).paths

    assert {Path(path).stem for path in paths} >= {"forward", "products", "tiles", "simd"}
    assert {Path(path).stem for path in paths}.isdisjoint({"model", "sequences", "inference"})


def test_empty_cpu_features_do_not_ask_the_host():
    """The worker image names a processor and no features, so every host must tile alike."""
    script = (
        "import numba.core.codegen as codegen\n"
        "codegen.get_host_cpu_features = lambda: '+avx512f'\n"
        "from markov_engine.hmm.simd import WIDE_REGISTERS\n"
        "print(WIDE_REGISTERS)"
    )
    environment = os.environ | {"NUMBA_CPU_FEATURES": ""}

    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    assert output == "False\n"
