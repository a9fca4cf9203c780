"""The result of `explain_split`: a table of the best split on each column at one node."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hornbeam.export.formatting import (
    MAX_LISTED_CATEGORIES,
    escape_unprintable,
    format_condition,
    format_count,
    format_number,
)
from hornbeam.export.text_table import format_table
from hornbeam.model.model import Model
from hornbeam.tree.conditions import Edge, iterate_edges
from hornbeam.tree.structure import LEAF, Tree

MAX_LISTED_BRANCHES = 12
_ALIGNMENTS = "<<>>>><><"  # of the table's columns, as text
_LEFT_ALIGNED_HTML_COLUMNS = (1, 6, 8)


@dataclass(frozen=True)
class Branch:
    """One branch of a candidate split.

    Attributes
    ----------
    condition : str
        The condition that selects the branch.
    rows : int
        Number of rows in the branch.
    counts : dict of str to float
        Weight of each class or, in regression, the prediction for each target.
    """

    condition: str
    rows: int
    counts: dict[str, float]


@dataclass(frozen=True)
class Candidate:
    """The best split on one column.

    Attributes
    ----------
    column : str
        Name of the column.
    branches : list of Branch
        The branches. Empty if no split on the column satisfies the tree's constraints.
    impurity_before : float
        Impurity of the node.
    impurity_after : float
        Weighted mean impurity of the branches.
    gain : float
        Decrease in impurity, with C4.5's corrections where the tree uses them.
    gain_ratio : float
        Gain divided by the split information.
    is_chosen : bool
        Whether the tree splits on this column at the node.
    """

    column: str
    branches: list[Branch]
    impurity_before: float
    impurity_after: float
    gain: float
    gain_ratio: float
    is_chosen: bool


@dataclass(frozen=True, repr=False)
class SplitTable:
    """The result of `explain_split`: one `Candidate` per column, indexed by position or by column name.

    It prints as a table, and renders as HTML in a notebook.

    Attributes
    ----------
    node : int
        Number of the node.
    heading : str
        The node's number, row count and path conditions.
    candidates : list of Candidate
        The best split on each column.
    note : str
        Description of the impurity and of the selection rule.
    """

    node: int
    heading: str
    candidates: list[Candidate]
    note: str

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, key: int | str) -> Candidate:
        if isinstance(key, str):
            return {candidate.column: candidate for candidate in self}[key]
        return self.candidates[key]

    def _format_cells(self) -> list[list[str]]:
        """Return the text of the table: a header row, then one row per listed branch."""
        cells = [["", "column", "before", "after", "gain", "ratio", "branch", "rows", ""]]
        for candidate in self:
            metrics = (candidate.impurity_before, candidate.impurity_after, candidate.gain, candidate.gain_ratio)
            leading_cells = [
                "*" if candidate.is_chosen else "",
                escape_unprintable(candidate.column),
                *(f"{round(metric, 4) + 0.0:.4f}" for metric in metrics),
            ]
            lines = []
            for branch in candidate.branches[:MAX_LISTED_BRANCHES]:
                counts_text = ", ".join(f"{name} {format_number(count)}" for name, count in branch.counts.items())
                lines.append([branch.condition, f"{branch.rows:,}", counts_text])
            if remaining := candidate.branches[MAX_LISTED_BRANCHES:]:
                lines.append([f"and {len(remaining):,} more", f"{sum(branch.rows for branch in remaining):,}", ""])
            for index, line in enumerate(lines or [["no split", "", ""]]):
                cells.append([*(leading_cells if index == 0 else [""] * len(leading_cells)), *line])
        return cells

    def __repr__(self) -> str:
        if not self.candidates:
            return f"{self.heading}\n{self.note}"
        return f"{self.heading}\n{format_table(self._format_cells(), _ALIGNMENTS)}\n{self.note}"

    def _repr_html_(self) -> str:
        header, *rows = self._format_cells()
        body = _format_html_row(header, "th") + "".join(_format_html_row(row, "td") for row in rows)
        return f"<p>{html.escape(self.heading)}</p><table>{body}</table><p>{html.escape(self.note)}</p>"


def _format_html_row(cells: list[str], tag: str) -> str:
    elements = []
    for index, cell in enumerate(cells):
        alignment = "left" if index in _LEFT_ALIGNED_HTML_COLUMNS else "right"
        elements.append(f'<{tag} style="text-align:{alignment}">{html.escape(cell)}</{tag}>')
    return f"<tr>{''.join(elements)}</tr>"


def build_split_table(
    model: Model, path: Sequence[Edge], stumps: Sequence[tuple[Tree, float | None, float | None]]
) -> SplitTable:
    """Return the table for the node at the end of `path`.

    `stumps` has one `(stump, gain, gain_ratio)` per column. A gain or ratio of None is computed from the stump's
    impurities and weights.
    """
    tree = model.tree
    node = path[-1].node if path else 0
    node_number = int(tree.get_node_ids(node))
    row_text = format_count(int(stumps[0][0].row_counts[0]) if stumps else 0, "row")
    heading = f"Node {node_number}, {row_text}"
    if path:
        heading += ": " + " and ".join(_format_edge(model, edge) for edge in path)
    candidates = [
        _build_candidate(model, column, *entry, column == tree.column[node]) for column, entry in enumerate(stumps)
    ]
    criterion = model.parameters.get("criterion", "entropy").replace("log_loss", "entropy").replace("_", " ")
    note = f"Impurity is {criterion}. "
    note += "This node is a leaf." if tree.column[node] == LEAF else "* marks the tree's split."
    if tree.uses_fractional_instances:
        note += (
            " The best ratio wins, among gains that are at least average."
            "\nA gain counts only the rows with a value, less the bits that name a threshold or a grouping."
        )
    return SplitTable(node_number, heading, candidates, note)


def _format_edge(model: Model, edge: Edge) -> str:
    column = model.schema.columns[edge.condition.column]
    return format_condition(edge.condition, column, escape_unprintable(column.name), MAX_LISTED_CATEGORIES)


def _build_candidate(
    model: Model, column: int, stump: Tree, gain: float | None, gain_ratio: float | None, is_chosen: bool
) -> Candidate:
    """Summarize `stump`, the best split on `column`, omitting branches with zero weight."""
    edges = [edge for edge in iterate_edges(stump, model.schema) if stump.weight[edge.node] > 0]
    classes = model.target_schema.classes
    children = [edge.node for edge in edges]
    impurity_before = float(stump.impurity[0])
    fractions = stump.weight[children] / stump.weight[0]
    impurity_after = float(fractions @ stump.impurity[children]) if children else impurity_before
    if gain is None or not children:
        gain = impurity_before - impurity_after
    if gain_ratio is None or not children:
        split_information = -float(fractions @ np.log2(fractions))
        gain_ratio = gain / (split_information or 1.0)
    names = (
        (model.target_schema.names or ["prediction"] * model.output_count)
        if model.target_schema.is_regression
        else classes.tolist()
    )
    counts = stump.value if model.target_schema.is_regression else (stump.value * stump.weight[:, None]).round(9)
    branches = [
        Branch(
            _format_edge(model, edge),
            int(stump.row_counts[edge.node]),
            dict(zip(map(escape_unprintable, names), counts[edge.node].tolist(), strict=True)),
        )
        for edge in edges
    ]
    return Candidate(
        model.schema.names[column],
        branches,
        impurity_before,
        impurity_after,
        float(gain),
        float(gain_ratio),
        bool(is_chosen),
    )
