"""Exclusive use of an output file by a stream with a checkpoint.

Such a stream truncates the file to its last commit when it resumes after a crash. That is safe only
if no other stream has appended since. So it locks the file while it runs, and keeps a marker file
beside it until it stops with everything committed.
"""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from markov_engine.errors import InputError
from markov_engine.io.storage import is_url, replacing


class AppendLock:
    def __init__(self, file: IO[bytes], checkpoint: str | None) -> None:
        """`checkpoint` is the absolute path of the stream's checkpoint directory, if any."""
        path = Path(os.path.realpath(file.name))
        self._marker_path = path.with_name(f".{path.name[:200]}.writer")
        self._marker = {"checkpoint": checkpoint, "inode": os.fstat(file.fileno()).st_ino}
        try:
            fcntl.flock(
                file, (fcntl.LOCK_SH if checkpoint is None else fcntl.LOCK_EX) | fcntl.LOCK_NB
            )
        except BlockingIOError:
            raise InputError(
                f"another stream is appending to output file {file.name}, and a stream with "
                "--checkpoint cannot share one; name another file, or a directory"
            ) from None

        owner = self._read_owner()
        self.follows_crash = owner is not None and (owner == checkpoint or not _exists(owner))
        if owner is not None and not self.follows_crash:
            raise InputError(
                f"output file {file.name} may hold uncommitted rows of the stream with checkpoint "
                f"{owner}; resume that stream first, or name another output"
            )

    def acquire(self) -> None:
        """Call before the first write, once the file holds no uncommitted rows."""
        if self._marker["checkpoint"] is None:
            self.release()
            return
        with replacing(self._marker_path) as stream:
            stream.write(json.dumps(self._marker).encode())

    def release(self) -> None:
        self._marker_path.unlink(missing_ok=True)

    def _read_owner(self) -> str | None:
        """Return the checkpoint of a stream that did not stop cleanly while writing this file."""
        with suppress(FileNotFoundError):
            marker: dict[str, Any] = json.loads(self._marker_path.read_bytes())
            if marker["inode"] == self._marker["inode"]:
                return str(marker["checkpoint"])
        return None


def _exists(checkpoint: str) -> bool:
    return is_url(checkpoint) or os.path.isdir(checkpoint)
