"""Checked input, as blocks of prepared rows."""

from bregcore._rows.blocks import Block, PerRow, Rows
from bregcore._rows.intake import as_rows, check_columns, result_type, shaped

__all__ = ["Block", "PerRow", "Rows", "as_rows", "check_columns", "result_type", "shaped"]
