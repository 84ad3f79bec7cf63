"""Watches this process: turns its steps, the clock, signals and OOMs into captures."""

import _thread
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import FrameType

from letgo._capture import _interrupts
from letgo._capture.backends.torch_cuda import is_capturing_graph
from letgo._capture.backends.torch_private import is_loader_worker
from letgo._capture.labels import loaded
from letgo._capture.process import collector_off
from letgo._model import _clock
from letgo._model.logbook import AT_EXIT, AT_OOM, AT_SIGTERM, AT_STEP, BY_TIME, ON_REQUEST, Gap, Logbook, Refusal
from letgo._model.report import Limit
from letgo._observe.job.coverage import late_climbs
from letgo._session import marks
from letgo._session.job.gaps import gap_for, role_of_process, step_gaps, uncaught_error, warning_for
from letgo._session.job.inquiry import Inquiry
from letgo._session.job.refusals import allocator_refusal, fatal_refusal
from letgo._session.job.room import room_on
from letgo._session.job.schedule import RISE_BYTES, Allowance, Schedule
from letgo._session.job.settings import REQUEST_FILE, Settings
from letgo._session.job.sweeps import Sweeps
from letgo._session.meter import Meter
from letgo._session.shield import is_the_programs, say
from letgo._session.worker import Worker, own_threads, with_main_held

TICK_SECONDS, IDLE_TICK_SECONDS = 0.05, 0.2
GRACE_SECONDS = 5  # after SIGTERM
FRAMEWORKS = ("torch", "jax", "cupy")
_FIRST_TICK = 200
_STALL_SECONDS = 5.0
_METER_SHARE = 0.01
_MAX_FAULTS = 3
_CLOSING_SECONDS = 60.0  # at exit, for a capture that went on in the background and for the closing record


class Watcher:
    def __init__(self, settings: Settings, is_main: bool) -> None:
        """`is_main` says that this is the command itself, which is reported on even if it does nothing of note."""
        self._settings, self._is_main = settings, is_main
        self._inquiry = Inquiry(settings, role_of_process(settings, is_main))
        self._meter = Meter(_METER_SHARE)
        self._sweeps = Sweeps(Meter(_METER_SHARE))
        self._worker = Worker(self._tick)
        self._gate = _thread.allocate_lock()  # around a beat
        self._stepper = 0  # the thread that holds it
        self._stuck = False  # so that a gate that is never released costs one pause, and not one at each step
        self._busy = _thread.allocate_lock()  # around the inquiry's work
        self._over, self._closed, self._faults = False, False, 0
        now = _clock.monotonic()
        self._steps, self._stepped_at, self._longest_step, self._marked = 0, now, 0.0, False
        self._by_step = Schedule(Allowance(now), first=1, opening=True)
        self._collector_on, self._started, self._caught = True, False, False
        self._ticks, self._modules = 0, 0
        self._time_allowance = Allowance(now)
        self._by_time: Schedule | None = Schedule(self._time_allowance, _FIRST_TICK if is_main else None, False)
        self._room: dict[str, int] = {}
        self._refusal: Refusal | None = None
        self._captured_refusals, self._last_captured, self._refusal_due = 0, 0, now
        self._request, self._request_due = self._request_stamp(), now

    # The program's threads.

    def start(self) -> None:
        self._started = True
        self._worker.start()
        if self._is_main:
            self._inquiry.announce()
            self._catch_signals()

    def on_step(self) -> None:
        # Other threads wait their turn, or a server's would run through all the steps that were to be compared.
        thread = _thread.get_ident()
        nested = thread == self._stepper or thread in own_threads  # from a finalizer or a signal handler
        if self._over or nested or not self._enter_gate():
            self._steps += 1
            return
        try:
            self._steps, self._stepper = self._steps + 1, thread
            self._after_step()
        except Exception as error:
            if is_the_programs(error):
                raise
            self._fault(error)
        finally:
            self._stepper = 0
            self._gate.release()

    def on_refusal(self, device: int, size: int, limit: int, free: int, frame: FrameType | None) -> None:
        """PyTorch calls this before it raises, and would raise this function's exception in place of its own."""
        try:
            # A backward pass fails on a thread of autograd's, which has no stack of its own.
            frame = frame or sys._current_frames().get(_main_thread())
            refusal = allocator_refusal(sys.modules["torch"], device, size, limit, free, frame)
            self._refusal = replace(refusal, step=self._steps, count=self._refusal.count + 1 if self._refusal else 1)
            if not self._over and _clock.monotonic() >= self._refusal_due and not is_capturing_graph():
                self._capture_refusal()
        except Exception as error:
            self._fault(error)

    def on_worker_failure(self, pid: int, status: int) -> None:
        self._inquiry.miss(Gap("worker_failed", self._steps, str(pid), status))

    def finish(self, limits: tuple[Limit, ...] = ()) -> None:
        """At exit. An uncaught exception still holds the frames that it came through."""
        if self._closed:
            return
        self._over = self._closed = True
        self._sweeps.stop()
        if self._started and self._is_of_note():
            # On the worker, since SIGTERM stops this thread, and a pool sends it to workers that are already exiting.
            self._worker.run(lambda: self._close(limits), max(_CLOSING_SECONDS, self._settings.max_pause))
        _interrupts.release_sigterm()
        self._worker.stop()
        if _interrupts.got_sigterm():
            _interrupts.die_of_sigterm()

    def hold_still(self) -> bool:
        """Before a fork, since the child would inherit work that is half done."""
        return self._busy.acquire(timeout=self._settings.max_pause)

    def carry_on(self) -> None:
        self._busy.release()

    def abandon(self) -> None:
        """In a forked child, which has a watcher of its own."""
        self._over = self._closed = True
        self._sweeps.stop()
        self._inquiry.pursuit.abandon()
        _interrupts.release_sigterm()

    def _enter_gate(self) -> bool:
        entered = self._gate.acquire(timeout=0 if self._stuck else self._settings.max_pause)
        self._stuck = not entered
        return entered

    def _after_step(self) -> None:
        now = _clock.monotonic()
        self._longest_step = max(self._longest_step * 0.99, now - self._stepped_at if self._steps > 1 else 0.0)
        self._stepped_at = now
        if self._by_time is not None or marks.marked != self._marked:
            self._begin_stepping()
        self._meter.refresh()
        levels = self._meter.read(forced=self._meter.has_new_peak(), eager=self._by_step.is_alert(self._steps))
        self._by_step.note(self._steps, levels)
        if (job := self._job_for(self._by_step, AT_STEP, self._steps, now)) and self._may_pause():
            self._worker.run(job, self._settings.max_pause)

    def _begin_stepping(self) -> None:
        if not self._started:  # a forked child is watched from its first step
            self.start()
        self._catch_signals()
        self._by_time = None
        # The program's own marks fall elsewhere in the loop than its optimizer's steps did.
        restart = marks.marked != self._marked and self._steps > 1
        self._marked = marks.marked
        if restart:
            self._steps, self._by_step = 1, Schedule(Allowance(_clock.monotonic()), first=1, opening=True)

        def tidy() -> None:
            with self._working() as ready:
                if ready:
                    self._inquiry.drop_timed()
                    if restart:
                        self._inquiry.store.keep(AT_STEP, 0)

        if self._inquiry.store:
            self._worker.run(tidy, self._settings.max_pause)

    def _may_pause(self) -> bool:
        """Asked on the thread that is to wait, since only that one knows whether it is capturing a CUDA graph."""
        try:
            if is_capturing_graph():
                return False
            self._meter.refresh()
            self._room = room_on(self._meter.read(forced=True), sys.modules.get("torch"))
        except Exception as error:  # the device has failed, which the program will find out for itself
            if is_the_programs(error):
                raise
        return True

    def _capture_refusal(self) -> None:
        assert self._refusal
        began = _clock.monotonic()
        with self._working() as ready:
            if ready:
                self._inquiry.record(AT_OOM, self._log())
                self._captured_refusals, self._last_captured = self._captured_refusals + 1, self._refusal.count
        # An autotuner may fail a thousand times. If the last failure is fatal, it is captured at exit.
        patience = 0 if self._captured_refusals < 2 else 100
        self._refusal_due = _clock.monotonic() + patience * (_clock.monotonic() - began)

    def _close(self, limits: tuple[Limit, ...]) -> None:
        with self._working() as ready:
            if ready:
                self._record_exit(limits)

    def _record_exit(self, limits: tuple[Limit, ...]) -> None:
        self._meter.refresh()
        fatal = fatal_refusal(self._meter.read(forced=True))
        if fatal and (not self._refusal or (self._refusal.device, self._refusal.step) != (fatal.device, self._steps)):
            self._refusal = replace(fatal, step=self._steps, count=self._refusal.count + 1 if self._refusal else 1)
        log = replace(self._closing_log(), fatal=fatal is not None, error=uncaught_error())
        if fatal and self._refusal and self._refusal.count != self._last_captured:
            self._inquiry.record(AT_OOM, log)
        # By now main()'s locals are gone, so earlier captures say more, except of what piled up after them.
        heap = not self._inquiry.store or any(late_climbs(log, self._inquiry.judged))
        self._inquiry.record(AT_EXIT, log, heap=heap, limits=limits)

    # The worker.

    def _tick(self) -> float:
        try:
            if _interrupts.got_sigterm():
                self._terminate()
            if self._over:
                return IDLE_TICK_SECONDS
            now = _clock.monotonic()
            if self._is_requested(now):
                with_main_held(self._answer_request, self._settings.max_pause, self._may_pause_briefly)
            stalled = now - self._stepped_at > max(_STALL_SECONDS, 4 * self._longest_step)
            if (self._steps and not stalled) or is_loader_worker():
                return IDLE_TICK_SECONDS
            self._after_tick(now)
        except Exception as error:
            self._fault(error)
        return TICK_SECONDS

    def _after_tick(self, now: float) -> None:
        schedule = self._by_time
        if schedule is None:  # between steps, only a rise that may fill the device is worth a pause
            rise = max(RISE_BYTES, min(self._room.values(), default=0) // 50)
            schedule = self._by_time = Schedule(self._time_allowance, None, False, rise)
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            schedule.forget_rise()
            return
        self._ticks += 1
        self._meter.refresh()
        schedule.note(self._ticks, self._meter.read(eager=schedule.is_alert(self._ticks)))
        if job := self._job_for(schedule, BY_TIME, self._ticks, now):
            with_main_held(job, self._settings.max_pause, self._may_pause)

    def _job_for(self, schedule: Schedule, reason: str, beat: int, now: float) -> Callable[[], None] | None:
        if self._busy.locked():
            return None
        if schedule.is_due(beat, now, self._sweeps.largest):
            return lambda: self._extend_series(schedule, reason, beat)
        pursuit = self._inquiry.pursuit
        if pursuit.active:
            pursuit.beats_left -= 1
            if pursuit.beats_left <= 0:
                return lambda: self._end_round(schedule)
        return None

    def _extend_series(self, schedule: Schedule, reason: str, beat: int) -> None:
        began = _clock.monotonic()
        with self._working() as ready:
            if ready and not self._over and schedule in (self._by_step, self._by_time):
                self._catch_signals()
                self._sweeps.start()
                schedule.postpone(beat)  # in case it fails
                outlook = self._inquiry.extend_series(reason, self._log(schedule, beat))
                schedule.taken(beat, self._meter.read(forced=True), outlook)
                schedule.allowance.spend(_clock.monotonic() - began, _clock.monotonic())
                self._sweeps.largest = 0

    def _end_round(self, schedule: Schedule) -> None:
        began = _clock.monotonic()
        with self._working() as ready:
            if ready and not self._over:
                self._inquiry.end_round()
        schedule.allowance.spend(_clock.monotonic() - began, _clock.monotonic(), captures=0)

    def _is_requested(self, now: float) -> bool:
        if now < self._request_due:
            return False
        before, self._request, self._request_due = self._request, self._request_stamp(), now + 1.0
        return self._request not in (before, 0) and self._is_of_note()

    def _request_stamp(self) -> int:
        try:
            return os.stat(os.path.join(self._settings.folder, REQUEST_FILE)).st_mtime_ns
        except OSError:
            return 0

    def _may_pause_briefly(self) -> bool:
        allowed = self._may_pause()
        self._request = self._request if allowed else -1  # so that the request is seen again
        return allowed

    def _answer_request(self) -> None:
        with self._working() as ready:
            if ready and (path := self._inquiry.record(ON_REQUEST, self._log())):
                say(f"wrote {path}")

    def _terminate(self) -> None:
        with self._working() as ready:
            if ready and not self._closed:
                self._inquiry.record(AT_SIGTERM, self._closing_log())
        _interrupts.die_of_sigterm()

    # Either.

    @contextmanager
    def _working(self) -> Iterator[bool]:
        """Gives False where other work did not end in time. A fault in the block costs a warning."""
        if not self._busy.acquire(timeout=self._settings.max_pause):
            yield False
            return
        try:
            self._collector_on = gc.isenabled()
            with collector_off():
                yield True
        except Exception as error:
            self._fault(error)
            with suppress(Exception):
                self._inquiry.record_gaps(self._log())
        finally:
            self._busy.release()

    def _log(self, schedule: Schedule | None = None, beat: int | None = None) -> Logbook:
        schedule = schedule or self._by_step
        return Logbook(
            steps=self._steps,
            beat=self._steps if beat is None else beat,
            collector_on=self._collector_on,
            levels=self._meter.read(forced=True),
            lows=schedule.lows,
            rising=schedule.rising,
            room=self._room,
            swept=dict(self._sweeps.freed),
            refusal=self._refusal,
        )

    def _closing_log(self) -> Logbook:
        for gap in step_gaps(self._settings, self._steps):
            self._inquiry.miss(gap)
        schedule = self._by_step
        return replace(self._log(), readings=schedule.readings, peaks=schedule.peaks, cut_short=schedule.is_cut_short)

    def _is_of_note(self) -> bool:
        if self._is_main or self._inquiry.store or self._inquiry.gaps:
            return True
        return self._started and any(map(loaded, FRAMEWORKS)) and not is_loader_worker()

    def _catch_signals(self) -> None:
        if not self._caught:
            self._caught = True
            _interrupts.catch_sigterm(GRACE_SECONDS)

    def _fault(self, error: Exception) -> None:
        gap = gap_for(error, self._steps)
        is_new, is_fault = self._inquiry.miss(gap), gap.cause == "letgo_fault"
        self._faults += is_fault
        self._over |= self._faults >= _MAX_FAULTS
        with suppress(Exception):
            self._inquiry.pursuit.abandon()
            if is_new or is_fault:
                say(warning_for(gap, self._over))


def _main_thread() -> int:
    main = loaded("threading").get("_main_thread")
    return int(main.ident) if main else 0
