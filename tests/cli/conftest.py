import io
import json
from pathlib import Path

import pytest

from bregcore.cli import main


class Command:
    """Runs the command in this process, in an empty folder."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def run(self, line, *more, stdin=b""):
        self._monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([*line.split(), *more])
        self.out, self.err = self._capsys.readouterr()
        return status

    def __call__(self, line, *more, **options):
        assert self.run(line, *more, **options) == 0, self.err
        return self.out

    def json(self, line, *more, **options):
        return json.loads(self(line, *more, "--json", **options), parse_constant=pytest.fail)

    def refusal(self, line, *more, **options):
        """The one line of a failure. Only the reports on files that were read may precede it."""
        assert self.run(line, *more, **options) != 0
        assert self.out == ""
        *reports, message = self.err.splitlines()
        assert all(" of " in report or " in " in report for report in reports)
        assert message.startswith("bregcore: ")
        assert "unexpected" not in message.split()[1]
        return message

    @staticmethod
    def save(text, path="rows.csv"):
        Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys, monkeypatch)
