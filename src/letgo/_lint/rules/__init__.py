"""The rules, one to a module. A code never changes its meaning."""

from letgo._lint.rules import (
    bound_method,
    cached_method,
    ctx_output,
    finalizer,
    kept_exception,
    kept_outputs,
    namespace_copy,
    native_handle,
    own_frame,
    recursive_closure,
    summed_loss,
)

RULES = (
    own_frame.RULE,
    kept_exception.RULE,
    namespace_copy.RULE,
    recursive_closure.RULE,
    bound_method.RULE,
    cached_method.RULE,
    finalizer.RULE,
    ctx_output.RULE,
    summed_loss.RULE,
    native_handle.RULE,
    kept_outputs.RULE,
)
