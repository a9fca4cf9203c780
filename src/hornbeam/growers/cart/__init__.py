"""The CART grower, used by single trees, forests and AdaBoost.

A thread takes a node with all of its rows and grows the subtree below it. `state` defines the data structures and the
terms that the other modules use.
"""
