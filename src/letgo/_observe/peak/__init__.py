"""Observes a record of lifetimes: each device's peak, its holders, and what edits would save."""

from collections.abc import Sequence
from dataclasses import replace

from letgo._model.lifetimes import ALIVE, Recording, Refusal
from letgo._model.peak import Fit
from letgo._model.waste import Change, Course, PeakObservation, Saving, Shortfall
from letgo._observe.peak.course import trace_course
from letgo._observe.peak.fit import find_fit
from letgo._observe.peak.heap import Heap
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.places import Places
from letgo._observe.peak.replay import Replay
from letgo._observe.peak.savings import all_changes, find_savings
from letgo._observe.peak.scene import Scene


class Observer:
    def __init__(self, recording: Recording) -> None:
        self._recording, self.places = recording, Places(recording)
        self._heaps = [Heap(sighting, self.places.is_own) for sighting in recording.sightings]
        self.devices = sorted({buffer.device for buffer in recording.buffers})

    def device(self, name: str, until_refusal: bool = False) -> "DeviceObserver":
        """With `until_refusal`, the peak is the one that the refused request would have made."""
        return DeviceObserver(Scene(Replay(self._recording, name, until_refusal), self.places, self._heaps))


def without_workspaces(recording: Recording) -> Recording:
    """cuBLAS takes them at its first use in a process, whichever code that is."""
    if all(buffer.device == "cpu" for buffer in recording.buffers):
        return recording
    observer = Observer(recording)
    births = {born for name in observer.devices for born in observer.device(name).workspaces()}
    return replace(recording, buffers=tuple(buffer for buffer in recording.buffers if buffer.born not in births))


class DeviceObserver:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._replay, self._holders = scene, scene.replay, Holders(scene)
        self.size = scene.replay.peak

    def peak(self) -> PeakObservation:
        places, top = self._scene.places, self._scene.top_site
        claims = self._holders.at(self._replay.top)
        return PeakObservation(self._replay.device, self.size, places.best_frame(top), places.work(top), claims)

    def savings(self) -> list[Saving]:
        return find_savings(self._scene, self._holders)

    def fit(self, limit: int | None) -> Fit:
        """`limit` stands for the device's capacity."""
        return find_fit(self._scene, self._holders, limit)

    def together(self, savings: Sequence[Saving]) -> int:
        return self._replay.saving(_edited(savings))

    def course(self, savings: Sequence[Saving]) -> Course:
        return trace_course(self._scene, self._holders, _edited(savings))

    def shortfall(self, refusal: Refusal, highest: int, savings: Sequence[Saving]) -> Shortfall:
        freed = self._replay.levels[-1] - self._replay.levels_after(_edited(savings))[-1]
        room = max(highest, refusal.level + refusal.free)
        capacity, place = (
            self._scene.recording.capacities.get(refusal.device),
            self._scene.places.best_frame(refusal.site),
        )
        return Shortfall(refusal.size, refusal.level, room, capacity, place, freed)

    def workspaces(self) -> set[int]:
        """Their births."""
        lasting = (n for n, buffer in enumerate(self._scene.buffers) if buffer.died == ALIVE and not buffer.uses)
        return {self._scene.buffers[n].born for n in lasting if self._holders.claim(n).kind == "workspace"}


def _edited(savings: Sequence[Saving]) -> list[Change]:
    """Chunking is left out, since its saving depends on how it is done."""
    return all_changes(one for one in savings if one.cause != "temporary")
