"""The tests of collectives, tensors and work again, on the stand-in's xpu tensors as "xccl"."""

import inspect

import pytest
import test_collectives
import test_tensors
import test_work
from ranks import on_ranks

pytestmark = pytest.mark.cpu

IN_CI = {
    "test_uneven_collectives",
    "test_all_gather_coalesced_and_gather_into_one_tensor",
    "test_objects",
    "test_strided_tensors_in_the_flat_forms",
    "test_complex",
}
LEFT_OUT = {
    "test_calls_show_in_the_profiler",  # expects the name "ferry"
    "test_tags_pick_their_message_on_any_device",  # the same
    "test_a_tensor_larger_than_its_storage_is_refused",  # the stand-in cannot resize one
    "test_more_than_2_to_the_32_elements",  # the stand-in would copy 4 GiB for each operator
}
# The stand-in is not enough for torch.compile.
OTHER_PARAMETERS = {"test_functional_collectives": pytest.mark.parametrize("compiler", [None])}


def on_xpu(test, backend):
    again = on_ranks(test.job.size, backend, "xpu", **test.job.env)(inspect.unwrap(test))
    other = OTHER_PARAMETERS.get(test.__name__)
    again.pytestmark = [other.mark] if other else list(getattr(test, "pytestmark", []))
    return again if test.__name__ in IN_CI else pytest.mark.thorough(again)


def suits_any_device(test):
    marks = {mark.name for mark in getattr(test, "pytestmark", [])}
    return hasattr(test, "job") and test.job.backend == "ferry" and not marks & {"cpu", "gpu"}


# The tests of work signal to each other with CPU tensors, which a bare "xccl" does not take.
BACKENDS = {test_collectives: "xccl", test_tensors: "xccl", test_work: "cpu:ferry,xpu:xccl"}
globals().update(
    (name, on_xpu(test, backend))
    for module, backend in BACKENDS.items()
    for name, test in vars(module).items()
    if name.startswith("test_") and name not in LEFT_OUT and suits_any_device(test)
)
