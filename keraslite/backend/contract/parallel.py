"""The optional part of the contract: accelerators, several devices and several processes."""

from typing import Any, NoReturn

from numpy.typing import NDArray


class Parallel:
    """A backend that runs on one CPU overrides none of this."""

    # Among the processes that hold this backend's devices.
    process_index = 0
    process_count = 1

    def devices_of(self, kind: str, /) -> list[str] | None:
        """Names of the devices of one kind, such as `cpu`, if `devices` may omit some.

        Args:
            kind: "cpu", "gpu" or "tpu".
        """
        return None

    def has_own_memory(self) -> bool:
        """Whether `from_host` is a transfer, and so worth doing while a step runs."""
        return False

    def connect(self, host: str, port: int, count: int, index: int, /) -> None:
        """Join `count` processes. The first one coordinates them, listening only at `host`.

        Args:
            host: The address of the first process.
            port: The port at which it listens.
            count: How many processes take part.
            index: This process's number among them, from 0.
        """
        self._refuse()

    def spanning(self, devices: tuple[str, ...], /) -> Any:
        """A `Backend` with a copy of each array on each of `devices`, and the methods below.

        Args:
            devices: Device names such as `gpu:0`.
        """
        self._refuse()

    def split(self, x: NDArray[Any], axis: int, /) -> Any:
        """The processes' `x`, joined along `axis` and sharded evenly, for a compiled function.

        Args:
            x: This process's part of the data.
            axis: The axis along which the devices divide it.
        """
        self._refuse()

    def gather(self, x: NDArray[Any], /) -> NDArray[Any]:
        """The `x` of all processes, stacked. Each waits for the others.

        Args:
            x: This process's array, which has the same shape in all of them.
        """
        self._refuse()

    def follow_first(self) -> None:
        """Wait until the first process, which never waits here, has made the same call."""
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise NotImplementedError(
            f"{type(self).__name__} runs on one device: distribution needs the JAX backend. Set "
            'KERASLITE_BACKEND=jax, or call keraslite.config.set_backend("jax") first.'
        )
