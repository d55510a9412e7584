"""A client of a running Plimsoll coordinator. Its messages are in `plimsoll.v1`."""

from typing import TYPE_CHECKING

__all__ = ["Client", "Error", "GenerationOptions", "Tls"]

if TYPE_CHECKING:
    from plimsoll.client import Client, Error, GenerationOptions, Tls
else:
    # On first use, so that the `plimsoll` command does not wait for gRPC's import.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'plimsoll' has no attribute {name!r}")
        from plimsoll import client

        return getattr(client, name)
