"""JAX: an array owns one buffer on each device that it is sharded over."""

from typing import Any

from letgo._capture.backends.base import Backend, describe_array
from letgo._capture.draft import Draft
from letgo._capture.labels import loaded
from letgo._model.capture import AllocatorTotals


class JaxBackend(Backend):
    module = "jax"

    def __init__(self, library: Any) -> None:
        self._array = loaded("jax._src.array")["ArrayImpl"]
        self.owner_types = [self._array]

    def read(self, draft: Draft) -> None:
        buffers: dict[tuple[str, int], int] = {}
        for node, array in draft.owned(self._array):
            if not array.is_deleted() and array.aval is not None:  # or it is donated, or still being made
                self._read_array(draft, node, array, buffers)

    def _read_array(self, draft: Draft, node: int, array: Any, buffers: dict[tuple[str, int], int]) -> None:
        shards = [array] if len(array.sharding.device_set) == 1 else array._arrays
        device = ""
        for shard in shards:
            if not issubclass(type(shard), self._array):
                continue
            device, size = _device_name(next(iter(shard.sharding.device_set))), shard.on_device_size_in_bytes()
            if not size:
                continue
            # Asking for the address waits for the computation, which may be waiting for another host.
            is_known = device == "cpu" or shard.is_ready()
            address = shard.unsafe_buffer_pointer() if is_known else (1 << 62) + (id(shard) << 16)
            if (device, address) not in buffers:
                buffers[device, address] = draft.add_buffer("jax", device, address, size)
            draft.link(node, buffers[device, address], via="storage")
        describe_array(draft, node, str(array.dtype), array.shape, device, array.nbytes)

    def counters(self) -> list[AllocatorTotals]:
        counters = []
        # jax.devices() would start the backends.
        for client in list(loaded("jax._src.xla_bridge").get("_backends", {}).values()):
            for device in client.local_devices() if client.platform != "cpu" else ():
                stats = device.memory_stats() or {}
                used = stats.get("bytes_in_use", 0)
                counters.append(
                    AllocatorTotals("jax", _device_name(device), used, max(used, stats.get("pool_bytes", 0)), used)
                )
        return counters


def _device_name(device: Any) -> str:
    if device.platform == "cpu":
        return "cpu"
    return f"{'cuda' if device.platform == 'gpu' else device.platform}:{device.local_hardware_id}"
