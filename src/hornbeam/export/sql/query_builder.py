"""A SQL query as a chain of stages: common table expressions that each select from the previous one."""

from hornbeam.exceptions import InputError
from hornbeam.export.sql.dialects import Dialect

MAX_STAGES = 400  # every engine plans the chain recursively


class QueryBuilder:
    """Builds a `WITH ... SELECT` query stage by stage, and enforces the limits of the dialect.

    Only the first stage reads user-defined column names and only the final SELECT emits any, so they cannot collide
    with the internal aliases.
    """

    def __init__(self, dialect: Dialect, table: list[str]) -> None:
        self.dialect = dialect
        self.passthrough_columns: list[str] = []  # selected unchanged by every new stage
        self._source = ".".join(map(dialect.quote_identifier, table)) + " AS source"
        self._stage_prefix = "step" if table[-1].lower().startswith("stage") else "stage"  # must not shadow the table
        self._stages: list[str] = []

    def add_stage(self, expressions: dict[str, str]) -> None:
        """Append a stage that selects `passthrough_columns` and `expressions`, which maps aliases to SQL."""
        if len(self._stages) == MAX_STAGES:
            raise InputError(
                f"This model needs more than {MAX_STAGES} nested queries, the limit for {self.dialect.display_name}."
                " Fit fewer or smaller trees."
            )
        name = f"{self._stage_prefix}{len(self._stages)}"
        select = self._build_select(self.passthrough_columns, expressions)
        self._stages.append(f"{name} AS ({select}{self.dialect.optimization_fence})")
        self._source = name

    def build(self, outputs: dict[str, str]) -> str:
        """Return the complete query. `outputs` maps the quoted result names to expressions over the last stage."""
        stages = ",\n".join(self._stages)
        query = f"{self.dialect.preamble}WITH {stages}\n{self._build_select([], outputs)}\n"
        if len(query.encode()) > self.dialect.max_query_bytes:
            raise InputError(
                f"The query exceeds {self.dialect.display_name}'s limit of {self.dialect.max_query_bytes:,} bytes."
                " Fit fewer or smaller trees."
            )
        return query

    def _build_select(self, passthrough_columns: list[str], expressions: dict[str, str]) -> str:
        if (column_count := len(passthrough_columns) + len(expressions)) > self.dialect.max_columns:
            raise InputError(
                f"The query needs {column_count:,} columns in one SELECT; {self.dialect.display_name}'s limit is"
                f" {self.dialect.max_columns:,}. Use fewer columns or classes, or dialect='duckdb'."
            )
        items = [", ".join(passthrough_columns)] if passthrough_columns else []
        items += [
            alias if alias == expression else f"{expression} AS {alias}" for alias, expression in expressions.items()
        ]
        return "SELECT\n  " + ",\n  ".join(items or ["1 AS one"]) + f"\nFROM {self._source}"
