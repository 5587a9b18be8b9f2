"""Parquet, whose columns have their types already."""

import json
import os
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ncjax.tabular.reader.grid import check_size, check_text
from ncjax.tabular.reader.layout import column_names
from ncjax.tabular.reader.long_integers import with_all_digits
from ncjax.tabular.reader.options import Options


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with floats for decimals, and durations for times of day."""
    if pa.types.is_decimal(column.type):
        return column.cast(pa.string()).cast(pa.float64())  # the direct cast is not always to the nearest float
    if pa.types.is_time(column.type):
        return column.cast(pa.time64("us"), safe=False).cast(pa.int64()).cast(pa.duration("us"))
    return column


def read_parquet(file: BinaryIO, options: Options) -> pd.DataFrame:
    """A Parquet file's table, with any index that has a meaning as its first columns."""
    if options.skip_rows or options.header_row is not None:
        raise ValueError("a Parquet file has its own header and rows, so --header-row and --skip-rows do not apply")
    try:
        source = pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit="us")  # nanoseconds end in 2262
        about = source.metadata
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(about.num_rows, about.num_columns, unpacked)
        # Text is measured first, a few rows at a time. Categories stay encoded.
        kinds = source.schema_arrow
        file_size = os.fstat(file.fileno()).st_size
        size = 0
        text = [
            column.name
            for column in kinds
            if not (pa.types.is_primitive(column.type) or pa.types.is_dictionary(column.type))
        ]
        if text:
            for batch in source.iter_batches(256, columns=text, use_threads=False):
                size += batch.nbytes
                check_text(size, file_size)
        stored = source.read()
        if len(set(stored.column_names)) < stored.num_columns:  # as what follows finds a column by its name
            stored = stored.rename_columns(column_names(stored.column_names, stored.num_columns))
        plain = pa.table(list(map(_plain, stored.columns)), stored.column_names)
        saved_by_pandas = stored.schema.pandas_metadata
        if saved_by_pandas:  # which would turn those columns back
            changed = {old.name for old, new in zip(stored.schema, plain.schema, strict=True) if old.type != new.type}
            for entry in saved_by_pandas["columns"]:
                entry["numpy_type"] = "object" if entry.get("field_name") in changed else entry["numpy_type"]
            plain = plain.replace_schema_metadata({"pandas": json.dumps(saved_by_pandas)})
        table = plain.to_pandas(date_as_object=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the file is not readable Parquet ({error})") from None
    if table.index.names == [None] and table.index.dtype.kind in "iu":  # mere row numbers
        table = table.reset_index(drop=True)
    else:
        table = table.reset_index(allow_duplicates=True)
    table = with_all_digits(table, stored)
    return table.set_axis(column_names([str(name) for name in table.columns], table.shape[1]), axis=1)
