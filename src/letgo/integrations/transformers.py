"""A callback for transformers' Trainer."""

from transformers import TrainerCallback

from letgo.integrations._training import TrainingWatch


class LetgoCallback(TrainingWatch, TrainerCallback):  # type: ignore[misc]
    """Watches `trainer.train()` as `letgo run` would, prints the report to stderr, and keeps it in `report`."""

    def on_train_begin(self, *args: object, **kwargs: object) -> None:
        self._begin()

    def on_train_end(self, *args: object, **kwargs: object) -> None:
        self._end()
