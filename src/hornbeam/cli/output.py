"""Terminal output: results go to standard output, and messages to standard error."""

import json
import math
import sys
from typing import Any

LINE_WIDTH = 80  # in terminal cells, of which a Hangul syllable takes two


def print_message(message: str) -> None:
    """Print `message` to standard error as one line, with spaces in place of non-printable characters."""
    print("".join(character if character.isprintable() else " " for character in message), file=sys.stderr)


def wrap_text(text: str) -> str:
    """Break `text` at spaces into lines of at most `LINE_WIDTH` cells."""
    from rich.cells import cell_len

    lines: list[str] = []
    for word in text.split(" "):
        if lines and cell_len(f"{lines[-1]} {word}") <= LINE_WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return "\n".join(lines)


def format_wrapped_table(columns: list[list[str]]) -> str:
    """Format `columns` as tables of at most `LINE_WIDTH` cells, each of which repeats the first column."""
    from rich.cells import cell_len

    from hornbeam.export.text_table import format_table

    def format_block(block: list[list[str]]) -> str:
        return format_table(list(zip(columns[0], *block, strict=True)), "<" + ">" * len(block))

    blocks: list[list[list[str]]] = []
    for column in columns[1:]:
        if blocks and max(map(cell_len, format_block([*blocks[-1], column]).splitlines())) <= LINE_WIDTH:
            blocks[-1].append(column)
        else:
            blocks.append([column])
    return "\n\n".join(map(format_block, blocks))


def print_json(result: dict[str, Any]) -> None:
    """Print `result` as JSON, with null in place of NaN and infinity."""

    def replace_non_finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: replace_non_finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(replace_non_finite, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(replace_non_finite(result), ensure_ascii=False, indent=2))
