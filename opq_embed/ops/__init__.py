"""One file an operator: its shape, float meaning, lowering and the numpy twins of its kernels."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")  # registers its twins and its stored type
