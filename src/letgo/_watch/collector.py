"""Keeps automatic collection off while the program's own code runs."""

import gc


class Standstill:
    """Libraries call `gc.enable()` when they are done with a pause of their own, so the threshold is set to 0 too."""

    def __init__(self) -> None:
        self._enabled, self._thresholds = gc.isenabled(), gc.get_threshold()
        self.renew()

    @staticmethod
    def renew() -> None:
        gc.disable()
        gc.set_threshold(0)

    def end(self, undo_changes: bool = False) -> None:
        """What was off is left alone: that may have been another's standstill, which has ended since."""
        if self._thresholds[0] and (undo_changes or not gc.get_threshold()[0]):
            gc.set_threshold(*self._thresholds)
        if self._enabled:
            gc.enable()
        elif undo_changes:
            gc.disable()
