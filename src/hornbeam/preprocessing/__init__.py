"""Preparation of columns for the growers: presorting, binning and target encoding."""
