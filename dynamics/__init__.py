"""An arm from its robot file, its equations, and the compiler that makes them fast."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
