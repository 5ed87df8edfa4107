"""Turns a jaxpr into statements. Importing a module registers its rules with the interpreter."""

from . import control_flow, elementwise, indexing, parallel, reductions, shapes

__all__ = ["control_flow", "elementwise", "indexing", "parallel", "reductions", "shapes"]
