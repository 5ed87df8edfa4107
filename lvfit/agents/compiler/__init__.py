"""Compiles a JAX function into one kernel, in which a block of threads works on each run.

`program.py` has the steps in order. Nothing here knows about animals.
"""
