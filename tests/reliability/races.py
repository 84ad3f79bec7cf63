"""Captures while torch is freeing what one of its pointers still points to: python races.py

torch runs finalizers in that window, so one holds it open. A capture is taken there from the finalizer, or from another
thread. It has to leave the pointer alone and say so; one taken afterwards has to be whole.
"""

import faulthandler
import queue
import threading
import weakref

import torch

import letgo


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


def mentioning_the_same_names(action):
    """Neither is running, and so there is no reason to read less."""
    weight = torch.ones(4, requires_grad=True)
    output = weight * weight
    weight.grad = None
    action()
    output.detach_()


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


def beside_an_idle_thread():
    """It is blocked in C, between two calls of detach_()."""

    def serve():
        while (tensor := requests.get()) is not None:
            tensor.detach_()
            served.release()

    requests, served = queue.SimpleQueue(), threading.Semaphore(0)
    (thread := threading.Thread(target=serve)).start()
    requests.put(output := torch.ones(4, requires_grad=True) * 2)
    served.acquire()
    output = output * torch.ones(4, requires_grad=True)
    answer = is_busy()
    requests.put(None)
    thread.join()
    return answer


def is_busy():
    return "autograd_busy" in [limit.code for limit in letgo.capture().limits]


def from_the_finalizer(clear):
    answers = []
    clear(lambda: answers.append(is_busy()))
    return answers


def from_another_thread(clear, ask=is_busy):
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
        output.register_hook(lambda _: answers.append(is_busy()))
        output.backward()
        return answers[0]

    return from_another_thread(clear, ask)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)
    assert not is_busy()
    for clear in [function for name, function in globals().items() if name.startswith("by_")]:
        for place in from_the_finalizer, from_another_thread, from_a_hook_on_another_thread:
            assert (place(clear), is_busy()) == ([True], False), (clear, place)
        print(clear.__name__, flush=True)
    assert from_another_thread(mentioning_the_same_names) == [False]
    assert from_the_finalizer(inside_a_hook) == [False]
    assert from_another_thread(with_an_unusual_finalizer) == [True]
    assert not beside_an_idle_thread()
