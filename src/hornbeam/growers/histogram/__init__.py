"""Histogram-based tree grower for gradient boosting.

Threads, and the workers of a cluster, grow one tree together. Gradients and Hessians are quantized to integers, so
their sums do not depend on how the rows are partitioned.
"""
