"""Holders that a library keeps by design, and the library's own way to let go. Users cannot edit those lines."""

from collections.abc import Sequence
from typing import NamedTuple

from letgo._model.suspect import Reference


class Cure(NamedTuple):
    packages: tuple[str, ...]  # one of which defines the holder's class or module
    holder: str  # its class or module, or "" for any
    references: tuple[str, ...]  # the names under which it keeps things; () for any
    advice: str

    def fits(self, reference: Reference) -> bool:
        label = reference.holder.label
        module = label.name if label.role == "module" else label.module
        named = not self.references or reference.name in self.references
        return named and module.partition(".")[0] in self.packages and self.holder in ("", label.type, label.name)


_LIGHTNING = ("lightning", "pytorch_lightning")
CURES = (
    Cure(
        ("transformers",),
        "EvalLoopContainer",
        (),
        "Trainer keeps every batch's logits for `compute_metrics`. Give it `preprocess_logits_for_metrics` to keep "
        "less (an argmax), or set `batch_eval_metrics=True`. `eval_accumulation_steps` only moves them to the host.",
    ),
    Cure(
        _LIGHTNING,
        "_PredictionLoop",
        ("_predictions",),
        "Call `trainer.predict(..., return_predictions=False)`, and write each batch from a `BasePredictionWriter`.",
    ),
    Cure(
        ("accelerate",),
        "Accelerator",
        ("_models", "_optimizers", "_schedulers", "_dataloaders"),
        "An Accelerator keeps all that it has prepared. Call `accelerator.free_memory()` when done with a model.",
    ),
    Cure(
        ("itertools",),
        "cycle",
        (),
        "`itertools.cycle` stores every item for its second pass. Use a generator: `while True: yield from items`.",
    ),
    Cure(
        ("matplotlib",),
        "Gcf",
        ("figs",),
        "pyplot keeps every figure. Call `plt.close(figure)` when done with each, or redraw one figure.",
    ),
    Cure(
        ("matplotlib",),
        "",
        ("_children",),
        "Axes keep all that is drawn on them. Update one artist with `set_data(...)`, or call `axes.clear()` first.",
    ),
    Cure(
        ("torchmetrics",),
        "",
        (),
        "A metric stores what it is given until `reset()`. Call that after `compute()`, or use the functional form.",
    ),
    Cure(
        ("jax", "jaxlib"),
        "WeakrefLRUCache",
        (),
        "`jax.jit` keeps every static argument, `self` too. Pass arrays as ordinary arguments, or call "
        "`jax.clear_caches()`.",
    ),
)


def cure_for(path: Sequence[Reference]) -> str:
    """For the last such holder near the cut."""
    cut = next((at for at, reference in enumerate(path) if reference.cut), len(path) - 1)
    near = reversed(path[max(0, cut - 2) : cut + 2])
    return next((cure.advice for reference in near for cure in CURES if cure.fits(reference)), "")
