import pytest

from fregata_py.cli.main import main


@pytest.fixture
def fregata(capsys):
    def run(*args, code=0):
        actual = main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        assert actual == code, err
        return err if code else out

    return run
