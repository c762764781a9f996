import os
import subprocess
import sys
from pathlib import Path


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    root, site = Path(__file__).parents[1], tmp_path / "site"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=root, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "--target",
            site,
            wheel,
        ],
        check=True,
    )
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(
        [site / "bin" / "markov", "demo"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "browsing" in done.stdout
    assert list(site.rglob("*.nbc")), "the kernels that ran were not the wheel's"


def test_kernels_run_with_nowhere_to_cache_them(tmp_path):
    """numba is left only the place that NUMBA_CACHE_DIR names, which can't be made."""
    (tmp_path / "file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    script = "import markov_engine as me; print(*me.fit_chain([['a', 'b']]).symbols)"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.stdout, done.stderr) == (b"a b\n", b"")
