"""Parquet, whose columns have their types already."""

from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ncjax.tables.column import pc
from ncjax.tables.grid import check_size
from ncjax.tables.layout import column_names
from ncjax.tables.options import Options

MAX_EXPANSION = 100  # text that would grow more than this when its repeats are written out stays categorical


def _plain(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """In the type that the file declares, but with floats for decimals and durations for times of day."""
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())  # the direct cast is not always to the nearest float
    if pa.types.is_time(kind):
        return column.cast(pa.time64("us"), safe=False).cast(pa.int64()).cast(pa.duration("us"))
    if not pa.types.is_dictionary(column.type) or pa.types.is_dictionary(kind):
        return column
    sizes = (pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0 for part in column.chunks)
    return column if sum(sizes) > MAX_EXPANSION * max(column.nbytes, 10_000) else column.cast(kind)


def read_parquet(file: BinaryIO, options: Options) -> pd.DataFrame:
    if options.skip_rows or options.header_row is not None:
        raise ValueError("a Parquet file has its own header and rows, so --header-row and --skip-rows do not apply")
    try:
        about = pyarrow.parquet.read_metadata(file)
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(about.num_rows, about.num_columns, unpacked)
        stored = pyarrow.parquet.ParquetFile(file, read_dictionary=range(about.num_columns)).read()
        columns = list(map(_plain, stored.columns, about.schema.to_arrow_schema().types))
        table = pa.table(columns, stored.column_names, metadata=stored.schema.metadata).to_pandas(date_as_object=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the file is not readable Parquet ({error})") from None
    if table.index.names == [None] and table.index.dtype.kind in "iu":  # mere row numbers
        table = table.reset_index(drop=True)
    else:
        table = table.reset_index(allow_duplicates=True)
    return table.set_axis(column_names([str(name) for name in table.columns], table.shape[1]), axis=1)
