"""Where a tensor's memory lies and its kernels run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """A place to compute, such as `Device("cpu")`."""

    name: str

    def __post_init__(self) -> None:
        if self.name != "cpu":
            raise ValueError(f"the only device is 'cpu', got {self.name!r}")

    def __str__(self) -> str:
        return self.name


CPU = Device("cpu")


def as_device(device: Device | str | None) -> Device:
    if device is None:
        return CPU
    return device if isinstance(device, Device) else Device(device)
