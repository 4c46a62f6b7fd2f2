import sys

import pytest

from bregcore._progress import Progress


def test_a_log_gets_whole_lines(capsys):
    with Progress(1000, "rows") as progress:
        for _ in range(1000):
            progress.advance()
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith("rows [" + "#" * 24 + "] 100% ")
    assert err.count("\n") == 1 and "\r" not in err


def test_a_terminal_is_redrawn_in_place(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Progress(2) as progress:
        progress.advance()
    _, first, *_, last = capsys.readouterr().err.split("\r")
    assert "  0%" in first and "\n" not in first
    assert "100%" in last and last.endswith("\n")


def test_an_error_leaves_the_bar_where_it_was(capsys):
    with pytest.raises(KeyError), Progress(4) as progress:
        progress.advance()
        raise KeyError
    assert " 25%" in capsys.readouterr().err


def test_disabled_is_silent(capsys):
    with Progress(0, enabled=False) as progress:
        progress.advance()
    assert capsys.readouterr() == ("", "")
