import errno
import os
import stat

import pytest

from hornbeam.exceptions import InputError
from hornbeam.files.atomic import replace_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions, links and pipes")


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "model.hbm"
    path.write_bytes(b"old")
    return path


def write_file(path, content=b"new"):
    with replace_atomically(path) as stream:
        stream.write(content)


def test_file_is_replaced_only_on_exit(existing_path):
    with replace_atomically(existing_path) as stream:
        stream.write(b"new")
        stream.flush()
        assert existing_path.read_bytes() == b"old"
    assert existing_path.read_bytes() == b"new"
    assert list(existing_path.parent.iterdir()) == [existing_path]


@pytest.mark.parametrize("exception_type", [KeyboardInterrupt, RuntimeError])
def test_exception_preserves_existing_file(existing_path, exception_type):
    with pytest.raises(exception_type), replace_atomically(existing_path) as stream:
        stream.write(b"half")
        raise exception_type
    assert existing_path.read_bytes() == b"old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_full_disk_preserves_existing_file(existing_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_file(existing_path)
    assert existing_path.read_bytes() == b"old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


@posix_only
def test_permissions_are_default_or_preserved(existing_path, tmp_path):
    write_file(tmp_path / "new.hbm")
    assert (tmp_path / "new.hbm").stat().st_mode == existing_path.stat().st_mode
    existing_path.chmod(0o640)
    write_file(existing_path)
    assert stat.S_IMODE(existing_path.stat().st_mode) == 0o640


@posix_only
def test_symlink_is_preserved_and_target_is_replaced(existing_path, tmp_path):
    link = tmp_path / "latest"
    link.symlink_to(existing_path)
    write_file(link)
    assert link.is_symlink()
    assert existing_path.read_bytes() == b"new"


@posix_only
def test_pipe_is_written_directly(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_unwritable_path_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"the directory .*absent does not exist"):
        write_file(tmp_path / "absent" / "model.hbm")
    with pytest.raises(InputError, match="Cannot write"):
        write_file(tmp_path)
