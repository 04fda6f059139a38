"""What the notebooks use, besides dtkit's own names. docs/notebooks.md describes those in `__init__.pyi`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
