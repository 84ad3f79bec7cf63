"""What letgo asks of PyTorch's compiler and data loader, through private APIs."""

from types import CodeType

from letgo._capture.labels import loaded, type_name
from letgo._model.job_state import LoaderWorker

LOADER_WORKER, LOADER_FETCH = "torch.utils.data._utils.worker", "torch.utils.data._utils.fetch"


def keep_from_compiler(code: CodeType) -> None:
    """Stop torch.compile from compiling this code, and what it calls, when it runs inside a compiled region."""
    hooks = getattr(getattr(loaded("torch").get("_C"), "_dynamo", None), "eval_frame", None)
    if hooks is not None and hasattr(hooks, "set_code_exec_strategy"):
        skip = hooks._FrameAction.SKIP
        hooks.set_code_exec_strategy(code, hooks._FrameExecStrategy(skip, skip))


def is_loader_worker() -> bool:
    return loaded(LOADER_WORKER).get("_worker_info") is not None


def loader_worker() -> LoaderWorker:
    """Ask only in one."""
    info, parent = loaded(LOADER_WORKER)["_worker_info"], loaded("multiprocessing.process")["parent_process"]()
    return LoaderWorker(parent.pid, info.num_workers, type_name(type(info.dataset)))
