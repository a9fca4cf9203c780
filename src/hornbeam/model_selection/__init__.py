"""The assignment of rows to folds, which every internal validation uses.

`RowSummary` describes the rows, `RowUnits` finds those that belong together and their time order, and `ValidationPlan`
gives each row its role in each split. A cluster concatenates the summaries of its partitions, so it gets the same plan.
"""
