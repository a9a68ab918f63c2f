"""Learn who helps and who harms whom from presence/absence time series."""

import lazy_loader

# The exports are listed in __init__.pyi, and imported on first use: `pdbn --help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
