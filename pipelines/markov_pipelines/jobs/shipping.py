"""Making a wheel of the code that is running, installed or checked out, for workers to install."""

import base64
import hashlib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import markov_engine
import markov_pipelines

_WHEEL = "Wheel-Version: 1.0\nGenerator: markov\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: str) -> str:
    """An installed package has no project to build from, so the wheel is put together here."""
    installed = distribution("markov-engine")
    name = f"markov_engine-{installed.version}"
    contents = {
        f"{name}.dist-info/METADATA": str(installed.read_text("METADATA")).encode(),
        f"{name}.dist-info/WHEEL": _WHEEL.encode(),
    }
    for package in (markov_engine, markov_pipelines):
        root = Path(str(package.__file__)).parent
        for file in sorted(root.rglob("*")):
            if file.suffix in (".py", ".css", ".typed"):
                contents[file.relative_to(root.parent).as_posix()] = file.read_bytes()
    record = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in contents.items()]
    contents[f"{name}.dist-info/RECORD"] = "".join(
        [*record, f"{name}.dist-info/RECORD,,\n"]
    ).encode()
    with zipfile.ZipFile(
        wheel := f"{folder}/{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED
    ) as archive:
        for path, data in contents.items():
            archive.writestr(path, data)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
