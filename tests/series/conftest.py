import pytest

import lvfit


@pytest.fixture
def write_text(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding, newline="")
        return tmp_path / name

    return write


@pytest.fixture
def read(write_text):
    return lambda text, **options: lvfit.read(write_text(text), **options)
