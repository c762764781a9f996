import pyarrow as pa
import pytest

from markov_engine.io.results import replace_parts, write_file


def write_parts(directory, part_count):
    batch = pa.record_batch({"key": [1]})
    drafts = [str(directory / "_drafts" / f"{index}.parquet") for index in range(part_count)]
    for draft in drafts:
        write_file(draft, batch.schema, [batch])
    replace_parts(directory, drafts)
    return sorted(directory.glob("*.parquet"))


@pytest.mark.parametrize("has_foreign_file", [False, True])
@pytest.mark.parametrize(
    ("old_modes", "expected_modes"),
    [([0o600], [0o600]), ([0o640, 0o604], [0o640, 0o604, 0o600])],
)
def test_replaced_parts_keep_their_modes(tmp_path, has_foreign_file, old_modes, expected_modes):
    directory = tmp_path / "output"
    for part, mode in zip(write_parts(directory, len(old_modes)), old_modes, strict=True):
        part.chmod(mode)
    if has_foreign_file:
        (directory / "README").touch()

    parts = write_parts(directory, len(expected_modes))

    assert [part.stat().st_mode & 0o777 for part in parts] == expected_modes
