"""Column-aligned text tables for terminal output."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Return `rows` as an indented text table.

    `alignments` has one character per column: "<" for left and ">" for right alignment. Widths are measured in
    terminal cells, so a wide character such as Hangul counts as two.
    """
    from rich.cells import cell_len

    widths = [max(cell_len(row[column_index]) for row in rows) for column_index in range(len(alignments))]

    def pad_cell(cell: str, width: int, alignment: str) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if alignment == "<" else padding + cell

    return "\n".join(("  " + "  ".join(map(pad_cell, row, widths, alignments, strict=False))).rstrip() for row in rows)
