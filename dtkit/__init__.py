"""Decision Transformers on robots. The names in `__init__.pyi` load on first use, so that importing dtkit is quick."""

import lazy_loader

__version__ = "0.4.0"  # here, so that a checkout runs without being installed

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
