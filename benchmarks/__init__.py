"""One list of cases, run two ways: by asv (suite.py) and beside the peers (compare.py)."""
