"""Whether a program goes on to read what it gathers."""

import ast
from collections.abc import Collection, Sequence

from letgo._model.use import Reads
from letgo._tracing.syntax import called, name_of
from letgo._tracing.uses.flow import feeds_itself
from letgo._tracing.uses.mentions import FUNCTIONS, LOOPS, Place, binds, end_of, parameters, variable

_SHALLOW_CALLS = frozenset({"len", "bool", "id", "type", "isinstance"})
_LOOKUPS = frozenset({"get", "setdefault", "move_to_end", "keys"})
# Of torch and NumPy: calls whose result is as large as their input, and calls that keep the best of each row.
_JOINS = frozenset({"cat", "concat", "concatenate", "stack", "vstack"})
_CONVERSIONS = frozenset({"cpu", "detach", "float", "numpy", "to", "softmax", "log_softmax"})
_LABELS = frozenset({"argmax", "argmin", "topk"})
_CHOICES = frozenset({"min", "max", "sorted", "sort", "nlargest", "nsmallest"})
_ITERATIONS = frozenset({"values", "items", "enumerate", "zip", "reversed"})
_SERIALIZERS = frozenset({"dump", "dumps", "save", "savez", "asdict", "vars"})
_ENDINGS = frozenset({"close", "shutdown", "release", "terminate"})
_MAKERS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ORDER: tuple[Reads, ...] = ("later", "runs", "picks", "labels", "unknown")  # the fullest use first
_MAX_HOPS = 8


def fills_in(mentions: Sequence[Place]) -> list[Place]:
    """The places that add to it, as in `items.append(x)`, `total += x` and `rows = cat([rows, x])`."""
    return [each for each in mentions if each.is_fill or (each.is_store and feeds_itself(each))]


def reads_of(mentions: Sequence[Place], is_mapping: bool, inner: Collection[str]) -> Reads:
    """For a holder that the program fills itself. `inner` has the keys and attributes from an entry to its buffers."""
    fills, found = fills_in(mentions), set[Reads]()
    loops = [loop for each in fills if (loop := each.outer_loop)]
    rebindings = [statement for each in fills if each.is_store and (statement := each.enclosing(ast.stmt))]
    for each in mentions:
        meanwhile = each.is_in(loops)
        if each.is_removal or each.method in _LOOKUPS or (each.is_store and meanwhile and not each.is_in(rebindings)):
            found.add("unknown")
        elif each in fills or each.is_store or each.is_in(rebindings) or _is_shallow(each):
            continue
        elif each.subscript and not isinstance(each.subscript.slice, ast.Slice | ast.Tuple):
            is_cache = meanwhile or (is_mapping and not loops)
            found.add("unknown" if is_cache else "later" if each.outer_loop or each.enclosing(_MAKERS) else "picks")
        elif meanwhile and _calls_each(each):
            found.add("runs")
        else:
            found.add(_reads_at(each, inner, _MAX_HOPS))
    return next((reads for reads in _ORDER if reads in found), "never")


def is_used_after(running: Sequence[Place], name: str, is_global: bool) -> bool:
    """For a variable that a library fills during these statements: whether the program comes back for the result."""
    is_dropped = _receiver(running[-1].node) == name
    if not is_dropped and not any(each.outer_loop or isinstance(each.node, LOOPS) for each in running):
        return True
    repeated = False  # an outer loop brings the program back to the inner statements
    for each in running:
        end = end_of(each.outer_loop or each.node)
        mentions = variable(each.file, each.file.tree if is_global else each.scope, name)
        reads = (m for m in mentions if not m.is_store and m.method not in _ENDINGS)
        if not repeated and any(m.scope is each.scope and m.line > end for m in reads):
            return True
        repeated |= each.outer_loop is not None
    return False


def is_dropped_result(running: Sequence[Place], mentions: Sequence[Place]) -> bool:
    """Whether a library gathers an attribute to return it, and the program drops that, and is done with the object."""
    name, scope = _receiver(running[-1].node), running[-1].scope
    is_returned = any(isinstance(m.node, ast.Attribute) and isinstance(m.parent.node, ast.Return) for m in mentions)
    return bool(name) and is_returned and not is_used_after(running, name, not binds(scope, name))


def is_building(running: Sequence[Place]) -> bool:
    """Whether these statements, outermost first, add to an object that the program comes back for, as `index.add(rows)`
    and `forest = Forest().fit(rows)` do. Such an object may keep its data where letgo cannot see it."""
    last = running[-1]
    if isinstance(last.node, ast.Assign) and isinstance(target := last.node.targets[0], ast.Name):
        is_repeated = any(each.outer_loop for each in running)
        name = target.id if not is_repeated or feeds_itself(Place(last.file, target)) else ""
    elif isinstance(last.node, ast.Expr) and isinstance(call := last.node.value, ast.Call):
        root = call.func
        while isinstance(root, ast.Call | ast.Attribute):
            root = root.func if isinstance(root, ast.Call) else root.value
        name = name_of(root) if isinstance(call.func, ast.Attribute) else ""
    else:
        return False
    is_global = not binds(last.scope, name) or last.scope is last.file.tree
    mentions = variable(last.file, last.file.tree if is_global else last.scope, name)
    is_variable = not is_global or any(each.is_store for each in mentions)  # and not a module
    return is_variable and is_used_after(running, name, is_global)


def _receiver(statement: ast.AST) -> str:
    """`trainer`, for a statement such as `trainer.predict(...)`, which drops the call's result."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    return name_of(getattr(call.func, "value", call.func)) if isinstance(call, ast.Call) else ""


def with_aliases(mentions: Sequence[Place]) -> list[Place]:
    """`other = items`, or a call of a function of the same file, gives way to the mentions of the other name."""
    found = []
    for each in mentions:
        parent, scope = each.parent.node, each.scope
        if isinstance(parent, ast.Assign) and parent.value is each.node and isinstance(parent.targets[0], ast.Name):
            aliases = variable(each.file, scope, parent.targets[0].id)
            found += [alias for alias in aliases if alias.node is not parent.targets[0]]
        elif isinstance(parent, ast.Call) and isinstance(parent.func, ast.Name) and each.passed_to:
            functions = [node for node in each.file.tree.body if isinstance(node, FUNCTIONS)]
            function = next((node for node in functions if node.name == each.passed_to), None)
            names = parameters(function)[parent.args.index(each.node) :] if function else []  # type: ignore[arg-type]
            found += variable(each.file, function, names[0]) if function and names else [each]
        else:
            found.append(each)
    return found


def _is_shallow(mention: Place) -> bool:
    """It looks at no entry, or only at the newest."""
    node, parent = mention.node, mention.parent.node
    if isinstance(getattr(node, "ctx", None), ast.Del) or mention.passed_to in _SHALLOW_CALLS:
        return True
    if subscript := mention.subscript:
        index = subscript.slice.lower if isinstance(subscript.slice, ast.Slice) else subscript.slice
        return isinstance(index, ast.UnaryOp) and isinstance(index.op, ast.USub)
    is_test = getattr(parent, "test", None) is node or isinstance(parent, ast.Compare | ast.UnaryOp)
    return is_test or name_of(parent) in ("shape", "size", "nbytes")


def is_serialized(mentions: Sequence[Place]) -> bool:
    """Whether the object is written out whole, which reads its attributes without naming them."""
    return any(each.passed_to in _SERIALIZERS or name_of(each.parent.node) == "__dict__" for each in mentions)


def _reads_at(value: Place, inner: Collection[str], hops: int) -> Reads:
    """Follows the value through joins, variables and returns, within its file."""
    parent, name = value.parent, value.method or value.passed_to
    call = parent.parent if value.method else parent
    if name in _LABELS or _is_shallow(value):
        return "labels"
    if isinstance(parent.node, ast.For | ast.comprehension) and parent.node.iter is value.node:
        return "later" if _reads_payloads(parent, inner) else "picks"
    if name in _CHOICES and not isinstance(call.parent.node, ast.For | ast.comprehension):
        return "picks"
    if name in _JOINS | _CONVERSIONS | _ITERATIONS | _CHOICES:
        onward = [call]
    elif isinstance(parent.node, ast.Assign) and isinstance(target := parent.node.targets[0], ast.Name):
        mentions = variable(value.file, value.scope, target.id)
        onward = with_aliases([each for each in mentions if not each.is_store and each.line > end_of(parent.node)])
    elif isinstance(parent.node, ast.Return) and isinstance(function := value.scope, FUNCTIONS):
        calls = value.file.places(ast.Call)
        onward = [each for each in calls if isinstance(each.node, ast.Call) and called(each.node) == function.name]
    else:
        return "later"
    found = {_reads_at(each, inner, hops - 1) for each in onward} if hops else set()
    return next((reads for reads in _ORDER if reads in found), "later")


def _reads_payloads(loop: Place, inner: Collection[str]) -> bool:
    """Whether a loop over the entries works with their buffers. One that prints each score does not."""
    assert isinstance(loop.node, ast.For | ast.comprehension)
    body, target = loop.node if isinstance(loop.node, ast.For) else loop.parent.node, loop.node.target
    is_keyed = isinstance(loop.node.iter, ast.Call) and called(loop.node.iter) in ("items", "enumerate")
    if is_keyed and isinstance(target, ast.Tuple):
        target = target.elts[-1]
    elif isinstance(loop.node.iter, ast.Call) and called(loop.node.iter) == "zip":
        return True

    def is_used(name: ast.AST) -> bool:
        uses = (each for each in variable(loop.file, body, name_of(name)) if not each.is_store)
        return any(_leads_to_payload(each, inner) for each in uses)

    # Of a tuple, the member that holds the buffers is not known, so each must be used.
    return all(is_used(name) for name in ast.walk(target) if isinstance(name, ast.Name))


def _leads_to_payload(entry: Place, inner: Collection[str]) -> bool:
    parent = entry.parent.node
    if entry.subscript and isinstance(key := entry.subscript.slice, ast.Constant):
        return type(key.value) is not str or key.value in inner
    if isinstance(parent, ast.Attribute) and not entry.method:
        return parent.attr in inner or not any(name.isidentifier() for name in inner)
    return not isinstance(parent, ast.FormattedValue) and entry.passed_to != "print"


def _calls_each(mention: Place) -> bool:
    """As a chain of hooks does, or a model with its teachers."""
    loop = mention.parent
    if not isinstance(loop.node, ast.For | ast.comprehension) or loop.node.iter is not mention.node:
        return False
    body, entry = loop.node if isinstance(loop.node, ast.For) else loop.parent.node, name_of(loop.node.target)
    return any(isinstance(node, ast.Call) and getattr(node.func, "id", None) == entry for node in ast.walk(body))
