"""Files that appear whole or not at all."""

import pytest

from storage.files import atomic


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    with atomic.replace_file(path := tmp_path / "key") as file:
        file.write(b"old")
    with pytest.raises(OSError, match="full"), atomic.replace_file(path) as file:
        file.write(b"half")
        raise OSError("the disk is full")
    assert [(each, each.read_bytes(), each.stat().st_mode & 0o777) for each in tmp_path.iterdir()] == [
        (path, b"old", 0o600)
    ]
