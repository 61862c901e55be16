"""A differential test of compiled plans: random graphs, each run in one session on changing feeds.

`graphs` builds a graph from `layers`, `shape_layers` and `attention`; `feeds` draws its inputs; and
`trials` compares each run with the interpreter's. For seeds 1000 to 1999, run in `tests`:

    python -m support.fuzzing 1000 2000
"""
