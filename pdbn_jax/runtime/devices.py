"""Selection of JAX devices."""

from contextlib import suppress
from typing import Any

import jax

from pdbn_jax.errors import InputError

type Device = Any  # jax.Device, which has no type stub


def resolve_devices(name: str | None) -> list[Device]:
    """Return every device of a platform, as in "gpu", or one of them, as in "gpu:1". None selects JAX's default."""
    platform, _, index = (name or "").partition(":")
    try:
        devices = jax.local_devices(backend=platform or None)
        return [devices[int(index)]] if index else devices
    except RuntimeError, IndexError, ValueError:
        raise InputError(
            f'There is no device "{name}". JAX sees {", ".join(map(str, jax.local_devices()))}. '
            "An NVIDIA GPU needs the cuda extra."
        ) from None


def get_host_device(device: Device) -> Device:
    """Return the device for long loops of small operations: the CPU, since a GPU synchronizes after each iteration."""
    if device.platform != "cpu":
        with suppress(RuntimeError):  # JAX_PLATFORMS can exclude the CPU
            return jax.local_devices(backend="cpu")[0]
    return device
