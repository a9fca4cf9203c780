"""Table input and output, with detection of the format, encoding, header and column types."""

from hornbeam.files.tables.names import find_column
from hornbeam.files.tables.read import read_batches, read_table, read_with_notes
from hornbeam.files.tables.write import write_batches, write_table

__all__ = ["find_column", "read_batches", "read_table", "read_with_notes", "write_batches", "write_table"]
