"""A callback for Lightning."""

import importlib
import importlib.util
import sys

from letgo.integrations._training import TrainingWatch

# The two packages have the same code, but a Trainer takes only the callbacks of its own.
_IS_STANDALONE = "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules or not importlib.util.find_spec("lightning")
)
_lightning = importlib.import_module("pytorch_lightning" if _IS_STANDALONE else "lightning.pytorch")


class LetgoCallback(TrainingWatch, _lightning.Callback):  # type: ignore[misc,name-defined]
    """Watches `fit`, `validate`, `test` or `predict` as `letgo run` would, prints the report, and keeps it."""

    def setup(self, *args: object, **kwargs: object) -> None:
        self._begin()

    def teardown(self, *args: object, **kwargs: object) -> None:
        self._end()

    def on_exception(self, trainer: object, pl_module: object, exception: BaseException) -> None:
        self._end(exception)
