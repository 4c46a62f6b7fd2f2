import os

import pytest

from bregcore._files import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["result"]


@posix_only
def test_links_and_permissions_survive(tmp_path):
    path, link = tmp_path / "result", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o600


@posix_only
def test_an_open_stream_is_added_to(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as log:
        log.write(b"old ")
        with atomic_write(f"/dev/fd/{log.fileno()}") as file:
            file.write(b"new")
    assert (tmp_path / "log").read_bytes() == b"old new"


def test_an_error_names_the_path_that_was_asked_for(tmp_path):
    path = tmp_path / "missing" / "result"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(path):
        pass
    assert caught.value.filename == str(path)
