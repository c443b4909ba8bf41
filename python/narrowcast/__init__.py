"""Run neural networks in 16, 8 and 4 bits, fast, and see what that costs."""

from narrowcast import _core

__version__: str = _core.version

# The public names load on first use, so that the command starts without NumPy, or even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from narrowcast._api import *  # noqa: F403
else:

    def _load() -> None:
        import narrowcast._api as api

        for name in ("__all__", *api.__all__):
            globals().setdefault(name, getattr(api, name))  # A name that was patched stays so.

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            _load()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load()
        return list(globals())
