"""Ids with more digits than a float has stay apart, wherever the table comes from."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import ncjax
from ncjax.cli.supervised import as_supervised, read_supervised
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.values import as_floats, as_table
from ncjax.tabular.reader.options import Options

CODES = [0, 1, 2, None] * 5


def ids(first=15 * 10**17, kind=int):
    return [None if code is None else kind(first + code) for code in CODES]


def with_places(number):
    return Decimal(f"{number}.000000000")


def from_csv(cells, folder):
    rows = [f"{number % 3},{cell or ''}\n" for number, cell in enumerate(cells)]
    (folder / "table.csv").write_text("a,who\n" + "".join(rows))
    return ncjax.read_table(folder / "table.csv")[["who"]]


def from_parquet(cells, folder):
    pyarrow.parquet.write_table(pa.table({"who": cells}), folder / "table.parquet")
    return ncjax.read_table(folder / "table.parquet")


def from_parquet_with_a_name_twice(folder):
    pyarrow.parquet.write_table(pa.table([ids(), range(20)], ["who", "who"]), folder / "table.parquet")
    with pytest.warns(UserWarning, match="two columns are called 'who'"):
        return ncjax.read_table(folder / "table.parquet")[["who"]]


SOURCES = {
    "csv": lambda folder: from_csv(ids(), folder),
    "csv of 22 digits": lambda folder: from_csv(ids(10**21), folder),
    "csv with thousands": lambda folder: from_csv(ids(kind='"{:,}"'.format), folder),
    "csv with a point": lambda folder: from_csv(ids(kind="{}.0".format), folder),
    "parquet": lambda folder: from_parquet(ids(), folder),
    "parquet of decimals": lambda folder: from_parquet(ids(10**21, Decimal), folder),
    "parquet with places": lambda folder: from_parquet(ids(kind=with_places), folder),
    "parquet with a name twice": from_parquet_with_a_name_twice,
    "decimals": lambda _: pa.table({"who": ids(kind=with_places)}),
    "numbered columns": lambda _: pa.table(pd.DataFrame({0: pd.Series(ids(), dtype=object)})),
    "records with NaN": lambda _: [{"who": cell or np.nan} for cell in ids()],
    "text": lambda _: pd.DataFrame({"who": ids(kind=str)}),
    "dict": lambda _: {"who": ids()},
    "arrow": lambda _: pa.table({"who": ids()}),
    "arrow batch": lambda _: pa.record_batch({"who": ids()}),
    "polars": lambda _: pl.DataFrame({"who": ids()}),
    "polars of 128 bits": lambda _: pl.DataFrame({"who": ids(10**21)}, schema={"who": pl.Int128}),
}


@pytest.mark.parametrize("source", SOURCES)
def test_long_ids_beside_a_blank_stay_apart(source, tmp_path):
    table = as_table(SOURCES[source](tmp_path))
    features = describe_columns(table)
    assert_array_equal(as_floats(features, table, by_name=True)[:, 0], np.array(CODES, float))


@pytest.mark.parametrize("cells", [["1e30", None, "2"], [2**70, None, 2], [10**18 + 1, None, 0.5]])
def test_other_large_numbers_are_floats(cells, tmp_path):
    column = from_csv(cells, tmp_path).who
    assert column.dtype == float
    assert_array_equal(column, np.array(cells, float))


def test_a_target_of_long_whole_numbers_is_regressed(tmp_path):
    table = from_csv([10**21 * size + 1 for size in range(1, 31)], tmp_path).assign(a=range(30))
    assert as_supervised(table, ("who",), "auto", ()).task == "regression"


@pytest.mark.parametrize("first", [15 * 10**17, 10**19])
def test_long_classes_stay_apart(first, tmp_path):
    table = from_csv(ids(first), tmp_path).assign(a=range(20))
    with pytest.warns(UserWarning, match="5 rows"):
        given = as_supervised(table, ("who",), "auto", ())
    assert given.task == "classification"
    assert list(map(int, given.truth.who)) == list(filter(None, ids(first)))


def test_long_times_put_rows_in_order(tmp_path):
    from_csv([10**19 + late for late in (2, 0, 1)], tmp_path)
    given, _ = read_supervised(tmp_path / "table.csv", Options(), ("a",), "regression", (), time="who")
    assert given.truth.a.tolist() == [1, 2, 0]
