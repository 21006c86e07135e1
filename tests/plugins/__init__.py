"""Plug-ins, each in one module that imports only `fnd.extensions` from fnd."""
