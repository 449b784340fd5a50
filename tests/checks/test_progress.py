import sys

import pytest

from kernelbook.checks.progress import progress


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_the_line_and_it_is_erased_after_an_error(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)

    def job():
        with progress() as show:
            show("half way")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job()
    assert capsys.readouterr().err == "\r\x1b[Khalf way\r\x1b[K" * terminal
