"""What is known of a job's process without a capture."""

import gc
import sys
from dataclasses import replace

from letgo._capture.backends.torch_cuda import size_and_cap
from letgo._capture.host import free_host_memory
from letgo._capture.process import read_counters
from letgo._capture.servers import is_serving
from letgo._capture.totals import Levels
from letgo._model.job_state import AT_STEP, JobState, LoaderWorker, OomEvent
from letgo._session import marks
from letgo._session.job.schedule import Schedule, capture_budget
from letgo._session.job.stairs import Stairs
from letgo._session.job.sweeps import Sweeps
from letgo._session.meter import JobMeter, Meter

_METER_SHARE = 0.004  # of the job's time, for each of the two meters


class Vitals:
    def __init__(self) -> None:
        self.meter, self.sweeps = JobMeter(_METER_SHARE), Sweeps(Meter(_METER_SHARE))
        self.schedules: dict[str, Schedule] = {}  # of the series that are under way, by their captures' reason
        self.room: Levels = {}  # the bytes that a leak has left to fill
        self.oom: OomEvent | None = None  # the latest
        self.loader: LoaderWorker | None = None  # once this process is watched as a loader's worker
        self.is_ending, self.died_of_oom, self.uncaught_error = False, False, ""
        self.restart_steps()

    def restart_steps(self) -> None:
        self.schedules[AT_STEP] = Schedule(capture_budget(), first=1, opening=True)
        self.stairs = Stairs()

    def note_oom(self, oom: OomEvent, step: int) -> None:
        self.oom = replace(oom, step=step, count=self.oom.count + 1 if self.oom else 1)

    def measure_room(self) -> None:
        """Asks the driver, so it is for the program's own thread, outside a CUDA graph capture."""
        self.meter.refresh()
        room, torch = {"cpu": free_host_memory()}, sys.modules.get("torch")
        for counter in read_counters():
            if counter.allocator == "torch" and torch is not None:
                index = int(counter.device.partition(":")[2])
                free, total = torch.cuda.mem_get_info(index)
                cap = size_and_cap(torch, index)[1] or total
                peak = torch.cuda.max_memory_allocated(index)  # a step needs its peak, not only what it leaves
                room[counter.device] = max(0, min(free + counter.reserved, cap) - peak)
        self.room = room

    def state(self, steps: int, schedule: Schedule | None = None, step_or_tick: int | None = None) -> JobState:
        schedule = schedule or self.schedules[AT_STEP]
        state = JobState(
            steps=steps,
            beat=steps if step_or_tick is None else step_or_tick,
            collector_on=gc.isenabled(),
            levels=self.meter.read(forced=True),
            lows=schedule.lows,
            rising=schedule.rising,
            room=self.room,
            swept=dict(self.sweeps.freed),
            trials=marks.trials,
            stairs=self.stairs.times(steps),
            oom_event=self.oom,
            fatal=self.died_of_oom,
            error=self.uncaught_error,
            loader=self.loader,
            serving=is_serving(),
        )
        if not self.is_ending:
            return state
        return replace(state, readings=schedule.readings, peaks=schedule.peaks, cut_short=schedule.is_cut_short)
