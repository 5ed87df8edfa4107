"""Agent-based predator-prey ensembles, fitted equations, and the Hopf threshold.

Names are listed in `__init__.pyi` and load on first use, so `lvfit --help` need not import JAX.
"""

import lazy_loader

from lvfit.core.version import __version__  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
