"""What would a new policy have earned? Offline evaluation by certified context balancing."""

import lazy_loader

__version__ = "0.1.0"

# Names in __init__.pyi load on first use, so that `balancing --help` imports no numerical library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("plots")  # `import *` must not require matplotlib
