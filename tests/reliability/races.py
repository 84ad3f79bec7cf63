"""Captures while torch is freeing what one of its pointers still points to: python races.py

torch runs finalizers in that window, so one holds it open. A capture is taken there from the finalizer, or from another
thread. It has to survive the stale pointer, and still see the gradients and saved tensors of everything else.
"""

import faulthandler
import threading
import weakref

import torch

import letgo

GRADIENT_BYTES, SAVED_BYTES = 4004, 8008


class Dying:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


def marked(action):
    tensor = torch.ones(4)
    tensor.mark = Dying(action)
    return tensor


def weight_with_grad(action):
    weight = torch.ones(4, requires_grad=True)
    weight.grad = marked(action)
    return weight


def by_assignment(action):
    weight = weight_with_grad(action)
    weight.grad = None


def by_del(action):
    weight = weight_with_grad(action)
    del weight.grad


def by_zero_grad(action):
    module = torch.nn.Linear(1, 4)
    module.bias.grad = marked(action)
    module.zero_grad()


def by_a_function_with_many_names(action):
    mentions = "; ".join(f"weight.unused{number}" for number in range(300))
    exec(f"if weight is None: {mentions}\nweight.grad = None", {"weight": weight_with_grad(action)})


def by_setattr(action):
    weight = weight_with_grad(action)
    setattr(weight, "grad", None)  # noqa: B010


def by_detach(action):
    output = torch.ones(4, requires_grad=True) * marked(action)
    output.detach_()


def by_backward(action):
    loss = (torch.ones(4, requires_grad=True) * marked(action)).sum()
    loss.backward()


def by_backward_with_a_weak_reference(action):
    saved = torch.ones(4)
    weakref.finalize(saved, action)
    loss = (torch.ones(4, requires_grad=True) * saved).sum()
    del saved
    loss.backward()


def inside_a_hook(action):
    output = torch.ones(4, requires_grad=True).sin()
    output.register_hook(lambda _: action())
    output.sum().backward()


def with_an_unusual_finalizer(action):
    def waiting():
        try:
            yield
        finally:
            action()

    saved = torch.ones(4)
    saved.mark = waiting()
    next(saved.mark)
    loss = (torch.ones(4, requires_grad=True) * saved).sum()
    del saved
    loss.backward()


def is_whole():
    capture = letgo.capture()
    sizes = {node.size for node in capture.graph.nodes if node.label.role == "buffer"}
    return {GRADIENT_BYTES, SAVED_BYTES} <= sizes and not capture.limits


def from_the_finalizer(clear):
    answers = []
    clear(lambda: answers.append(is_whole()))
    return answers


def from_another_thread(clear, ask=is_whole):
    opened, answered = threading.Event(), threading.Event()
    thread = threading.Thread(target=clear, args=[lambda: (opened.set(), answered.wait())])
    thread.start()
    opened.wait()
    answer = ask()
    answered.set()
    thread.join()
    return [answer]


def from_a_hook_on_another_thread(clear):
    def ask():
        answers, output = [], torch.ones(1, requires_grad=True) * 2
        output.register_hook(lambda _: answers.append(is_whole()))
        output.backward()
        return answers[0]

    return from_another_thread(clear, ask)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)
    bystander = torch.ones(1, requires_grad=True)
    bystander.grad = torch.ones(GRADIENT_BYTES // 4)[:1]
    pending = bystander * torch.ones(SAVED_BYTES // 4)[:1]
    for clear in [function for name, function in globals().items() if name.startswith("by_")]:
        for place in from_the_finalizer, from_another_thread, from_a_hook_on_another_thread:
            assert place(clear) == [True], (clear, place)
        print(clear.__name__, flush=True)
    assert from_the_finalizer(inside_a_hook) == from_another_thread(with_an_unusual_finalizer) == [True]
