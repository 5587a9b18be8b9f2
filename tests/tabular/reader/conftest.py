import io
import warnings

import openpyxl
import pytest

import ncjax


@pytest.fixture
def saved(tmp_path):
    """The path of a file that holds this text, these bytes or this workbook."""

    def saved(content):
        if isinstance(content, openpyxl.Workbook):
            content.save(buffer := io.BytesIO())
            content = buffer.getvalue()
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "table"

    return saved


@pytest.fixture
def read(saved):
    """`read_table` of such content, with no warnings."""

    def read(content, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return ncjax.read_table(saved(content), **options)

    return read
