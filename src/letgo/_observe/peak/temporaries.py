"""Replays the peak's line with its work split into chunks."""

from collections.abc import Iterator

from letgo._model.lifetimes import BORN_IN_BACKWARD, READ_BY_BACKWARD, SAVED
from letgo._model.peak import Edit
from letgo._model.waste import CHUNKS, Change, Saving
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.places import extent
from letgo._observe.peak.scene import Scene


def find_temporaries(scene: Scene, holders: Holders) -> Iterator[Saving]:
    replay, places, lines = scene.replay, scene.places, scene.lines
    frame = lines.keys[lines.at(replay.top)]
    step = places.step(frame)
    if step is None or places.backward[scene.top_site]:
        return
    changes = [
        Change(number, replay.starts[number], replay.ends[number], buffer.size - buffer.size // CHUNKS)
        for number, buffer in enumerate(scene.buffers)
        if not buffer.flags & (BORN_IN_BACKWARD | READ_BY_BACKWARD | SAVED)
        and lines.keys[lines.at(replay.starts[number])] == frame
        and (scene.is_within_line(number, lines) or scene.recording.ending == "oom")
        and not holders.is_users(holders.claim(number))
        and places.statement(places.line[buffer.died_at or buffer.born_at]) == frame
    ]
    edit = Edit("chunk", frame.file, frame.function, "around", extent(step.statement))
    blamed = tuple(dict.fromkeys((frame, places.statement(places.own_line[scene.top_site]))))
    in_optimizer = bool(places.optimizer[scene.top_site])
    yield Saving("temporary", (edit,), tuple(changes), blamed, sure=False, in_optimizer=in_optimizer)
