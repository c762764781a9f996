"""Upgrading the fields of an archive from an earlier format version: docs/model-format.md.

Each step uses literal keys and no code that may change, since it describes a released format.
"""

import calendar
import json
import time
from typing import Any

import numpy as np
import pyarrow as pa

_Fields = dict[str, Any]


def migrate(fields: _Fields) -> None:
    """Upgrade `fields` to the current version, in place."""
    if fields["version"] == 1:
        if fields.get("kind") == "stream":
            _migrate_stream_from_version_1(fields)
        if (fields.get("columns") or {}).get("templates"):
            fields["columns"]["templates"]["extraction_version"] = 1
        if fields.get("kind") == "fit" and '"class": "Templates"' in json.dumps(fields["total"]):
            fields["options"] = (
                None  # Its digest covers templates, which are now learned otherwise.
            )
        if fields.get("host"):
            _migrate_runner_from_version_1(fields["host"])
        fields["version"] = 2


def _migrate_stream_from_version_1(fields: _Fields) -> None:
    fields["counts"] |= {"novel": 0, "null": 0, "clock_changes": 0, "source_gaps": 0}
    fields |= {"suspects": None, "replaced": [], "recent_votes": {}, "idle_ticks": 0}
    fields["previous_record"] = None
    latest_tick = max((clock for clock, _, _ in fields["clocks"].values()), default=0)
    fields["clocks"] = {
        partition: {"clock": clock, "max_time": clock, "jump_count": count, "jump_time": ahead}
        for partition, (clock, count, ahead) in fields["clocks"].items()
    }

    ranges = []
    if (began := fields.pop("began", None)) is not None:
        has_nanosecond_ticks = fields["timeline"]["unit"] < 1000
        latest = latest_tick // 1000 if has_nanosecond_ticks else latest_tick
        ranges.append([began, max(began, latest), fields["counts"]["events"]])
    fields["input_ranges"] = {"ranges": ranges, "lowest": [], "highest": [], "event_count": 0}

    session_count = len(fields["session_last"])
    fields["session_offset"] = np.zeros(session_count, np.int64)
    fields["session_out_of_order"] = np.zeros(session_count, np.int8)

    if "first_novels" in fields:
        fields["notable_texts"] = fields.pop("first_novels")
        fields["session_notable_text"] = fields.pop("session_first_novel")
        has_novel = [
            bool(text) for text in _decode_table(fields["notable_texts"])["run"].to_pylist()
        ]
        # Version 1 pointed to the worst step under the first chain.
        fields["session_notable"] = fields["session_marks"]["findings"][:, 0].copy()
        fields["session_notable"]["worst"] = np.where(has_novel, 100.0, 0.0)

    if fields["waiting"] is not None:
        events = _decode_table(fields["waiting"])
        events = events.append_column("masked", pa.nulls(len(events), pa.string()))
        events = events.append_column("offset", pa.repeat(0, len(events)))
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, events.schema) as writer:
            writer.write_table(events)
        fields["waiting"] = np.frombuffer(stream.getvalue(), np.uint8)


def _decode_table(stored: Any) -> pa.Table:
    table = pa.ipc.open_stream(pa.py_buffer(stored)).read_all()
    table.validate(full=True)
    return table


def _migrate_runner_from_version_1(runner: _Fields) -> None:
    position = runner["position"]
    if runner["source"].startswith("kafka topic "):
        runner["position"] = {"topic_id": None, "offsets": position, "last_messages": {}}
    elif position and "head" in position:
        # Version 1 told unread rotated files by their modification times.
        position |= {"read_files": [], "skip_until": position["written"]}
    elif position is not None:
        first_run_time = calendar.timegm(time.strptime(runner["run"][:15], "%Y%m%dT%H%M%S"))
        runner["position"] = {
            "files": {path: [*row, False] for path, row in position.items()},
            "skip_until": first_run_time * 10**9,
        }
    for sink_state in runner["memories"].values():
        if isinstance(sink_state, dict):
            sink_state["is_locked"] = False
