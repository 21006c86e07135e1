"""Registries: the named implementations of one interface."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Protocol

from fnd.errors import InputError, get_entry


class NamedEntry(Protocol):
    """An object that can be registered."""

    @property
    def name(self) -> str: ...


class Registry[T: NamedEntry](Mapping[str, T]):
    """A mapping from names to implementations, in the order of registration.

    Args:
        kind: What error messages call an entry.
        builtins: The built-in entries. A string `module:Class` is imported and instantiated on first use, for an
            implementation that depends on a module that uses the registry.
    """

    def __init__(self, kind: str, *builtins: T | str) -> None:
        self.kind = kind
        self._builtins = builtins
        self._loaded_builtins: dict[str, T] | None = None
        self._plugins: dict[str, T] = {}

    @property
    def builtins(self) -> Mapping[str, T]:
        """The entries that come with fnd."""
        if self._loaded_builtins is None:
            entries = (pkgutil.resolve_name(entry)() if isinstance(entry, str) else entry for entry in self._builtins)
            self._loaded_builtins = {entry.name: entry for entry in entries}
        return self._loaded_builtins

    def register(self, entry: T) -> None:
        """Add `entry` under its `name`, replacing any earlier plug-in of that name.

        Raises:
            InputError: `entry` is a class instead of an instance, or a built-in entry has its name.
        """
        if isinstance(entry, type):
            raise InputError(f"Register an instance of the {self.kind}: {entry.__name__}(), not {entry.__name__}.")
        if entry.name in self.builtins:
            raise InputError(f"{entry.name!r} is a built-in {self.kind}. Choose another name.")
        self._plugins[entry.name] = entry

    def unregister(self, name: str) -> None:
        """Remove the plug-in `name`. Raises `KeyError` if there is none."""
        del self._plugins[name]

    def get_entry(self, name: str) -> T:
        """Return the entry `name`, or raise an `InputError` that lists the registered names."""
        return get_entry(self.kind, name, self)

    def __getitem__(self, name: str) -> T:
        return self._plugins[name] if name in self._plugins else self.builtins[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.builtins, *self._plugins])

    def __len__(self) -> int:
        return len(self.builtins) + len(self._plugins)
