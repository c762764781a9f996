import argparse
import logging
import multiprocessing
from importlib import import_module
from importlib.metadata import version

PARTS = {
    "recursions": ("recursions", "beside_peers"),
    "long": ("recursions", "long_beside_peers"),
    "peak": ("recursions", "share_of_peak"),
    "folding": ("recursions", "folding"),
    "threads": ("recursions", "two_threads"),
    "numbers": ("emissions", "e_steps"),
    "tagging": ("emissions", "tagging"),
    "beam": ("commands", "iteration_on_beam"),
    "shell": ("commands", "from_the_shell"),
    "counting": ("whole_fits", "counting"),
    "whole-hmm": ("whole_fits", "hmm"),
    "orders": ("whole_fits", "high_orders"),
    "features": ("features", "every_feature"),
    "short": ("features", "short_calls"),
    "cold": ("commands", "cold_cache"),
    "growth": ("scale", "growth"),
    "billion": ("scale", "billion"),
    "dask": ("scale", "dask_workers"),
    "passes": ("scale", "passes"),
    "push": ("streams", "push"),
    "stream-command": ("streams", "command"),
    "stream-beam": ("streams", "on_beam"),
    "stream-memory": ("streams", "memory"),
    "analysis": ("analysis", "beside_pydtmc"),
    "million-states": ("analysis", "million_states"),
    "logs": ("logs", "verdicts"),
    "false-alarms": ("detection", "generated"),
    "calibration": ("detection", "measure_each_fit"),
    "optima": ("optima", "compare_optima"),
    "sizes": ("sizes", "compare_sizes"),
    "detection": ("detection", "public"),
}
LIBRARIES = (
    "numba",
    "numpy",
    "pyarrow",
    "apache-beam",
    "hmmlearn",
    "deeptime",
    "dynamax",
    "jax",
    "duckdb",
    "polars",
    "nltk",
    "dask",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}")
parts = parser.parse_args().parts or list(PARTS)
if not set(parts) <= set(PARTS):
    parser.error(f"the parts are {', '.join(PARTS)}")


def run(module: str, function: str) -> None:
    logging.disable(logging.WARNING)
    getattr(import_module(f"benchmarks.{module}"), function)()


print(", ".join(f"{name} {version(name)}" for name in LIBRARIES), flush=True)
for part in parts:
    # A process each, since some pin themselves to one core.
    process = multiprocessing.get_context("fork").Process(target=run, args=PARTS[part])
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)
