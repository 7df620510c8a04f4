import sys

from earmark_cli.progress import progress_bar


def test_the_bar_is_drawn_on_a_terminals_standard_error_alone(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress_bar("Reading") as advance:
        advance(1, 4)
        print("a row")
    out, errors = capsys.readouterr()
    assert out == "a row\n"
    assert "Reading" in errors and "25%" in errors


def test_there_is_no_bar_in_a_pipe(capsys):
    with progress_bar("Reading") as advance:
        assert advance is None
    assert capsys.readouterr() == ("", "")
