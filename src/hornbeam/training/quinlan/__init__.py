"""Quinlan's algorithms: ID3, C4.5, and C5.0 with its boosting, rule sets and winnowing."""
