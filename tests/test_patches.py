"""The table of patches: its guards hold, a changed torch is refused, and nothing evades it."""

import inspect
import re

import pytest
from programs import ROOT, python, run
from test_takeover import with_probe

pytestmark = pytest.mark.cpu
SOURCES = {path.name: path.read_text() for path in (ROOT / "python/ferryccl").glob("*.py")}

# With autoload off torch is unpatched, and each case changes a fork of it before Ferry registers.
UNPATCHED = """
from ferryccl import _patches, _patching
import ferryccl

def in_a_fork(case, *args):
    if os.fork() == 0:
        try:
            case(*args)
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.wait()[1] == 0, args

def assert_refused(target, *errors):
    for error in errors:
        assert target.replace(":", ".") in error and torch.__version__ in error, error

def assert_groups_are_refused(target):
    ferryccl.autoload()
    os.environ["FERRY_REPLACE"] = "nccl"
    init = dist.init_process_group
    assert_refused(target, *(error_of(init, name, **alone) for name in ("ferry", "nccl", None)))

rows = _patches.for_this_torch(*{patch.when for patch in _patches.PATCHES})
"""


def run_unpatched(script, **env):
    source = with_probe(UNPATCHED) + inspect.cleandoc(script)
    return run(*python(source), env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", **env})


def test_every_guard_holds():
    script = """
        import torch.distributed.fsdp, torch.distributed.pipelining.stage
        from ferryccl._compatibility import ATTRIBUTES, Backend
        assert len({patch.target for patch in rows}) == len(rows)
        for patch in rows:
            # Ferry adds an attribute to the back ends' base class only where torch has none.
            name = patch.target.rpartition(".")[2]
            is_torchs_own = name in ATTRIBUTES and hasattr(Backend, name)
            assert _patching.holds(patch.target, patch.guard) or is_torchs_own, patch.target
        print(len(rows))
    """
    assert int(run_unpatched(script).stdout) > 25


def test_a_target_that_is_missing_is_named():
    script = """
        def case(patch):
            _patches.PATCHES[:] = [patch]  # several guards may look at one name
            owner, name = _patching.locate(patch.target)
            if name == "__getattr__" or not hasattr(owner, name):
                setattr(owner, name, 5)  # torch may lack these, so only another kind is a change
            else:
                delattr(owner, name)
            assert_groups_are_refused(patch.target)

        c10d._use_torchcomms_enabled = lambda: True
        for patch in rows:
            if not patch.optional:
                in_a_fork(case, patch)
    """
    said = run_unpatched(script, FERRY_ISOLATE="1").stderr
    assert said.count("ferry: cannot register with PyTorch") > 20


def test_a_target_that_has_changed_is_named():
    script = """
        def case(target, changed, replacement):
            setattr(*_patching.locate(changed or target), replacement)
            assert_groups_are_refused(target)

        def _new_process_group_helper(group_size, group_rank, backend): pass
        def init_process_group(backend): _new_process_group_helper()
        def _coalescing_manager(group, device): pass
        C10D, calls_nothing = _patches.C10D, lambda *_, **__: None
        for target, changed, replacement in [
            (C10D + "_new_process_group_helper", None, _new_process_group_helper),
            (C10D + "_new_process_group_helper", C10D + "_new_group_with_tag", calls_nothing),
            (C10D + "init_process_group", None, init_process_group),
            (C10D + "_coalescing_manager", None, _coalescing_manager),
            (C10D + "_tensor_to_object", C10D + "broadcast_object_list", calls_nothing),
            ("torch.distributed.c10d_logger:_get_msg_dict", C10D + "all_reduce", calls_nothing),
            ("torch.serialization:_check_save_filelike", "torch.serialization:save", calls_nothing),
        ]:
            in_a_fork(case, target, changed, replacement)

        torch.__version__, c10d._use_torchcomms_enabled = "2.12.0", lambda: True
        _patches.PATCHES[:] = [row for row in _patches.PATCHES if row.when == _patches.TAKEOVER]
        in_a_fork(case, C10D + "dist_config", None, object())
    """
    assert run_unpatched(script, FERRY_ISOLATE="1").stderr.count("cannot register") == 8


def test_a_failed_guard_spares_only_the_groups_that_need_no_patch():
    script = """
        del torch.serialization._check_save_filelike
        ferryccl.autoload()
        dist.init_process_group("gloo", **alone)
        dist.all_reduce(torch.ones(1), group=dist.new_group())
        errors = [error_of(dist.new_group, backend="ferry")]
        for name, value in [("FERRY_REPLACE", "gloo"), ("FERRY_ISOLATE", "1")]:
            os.environ[name] = value
            errors.append(error_of(dist.new_group))
            del os.environ[name]
        assert_refused("torch.serialization:_check_save_filelike", *errors)
    """
    assert run_unpatched(script).stderr.count("ferry: cannot register") == 1


def test_an_optional_patch_is_left_out():
    script = """
        changed = dist.monitored_barrier = c10d.monitored_barrier = lambda group: None
        ferryccl.autoload()
        dist.init_process_group("ferry", **alone)
        assert dist.monitored_barrier is changed
        assert sums_int16(dist.group.WORLD._get_backend(torch.device("cpu")))
    """
    assert "cannot register" not in run_unpatched(script).stderr


def test_a_target_that_is_lost_before_the_first_group_fails_every_attempt():
    script = """
        del torch.serialization._check_save_filelike
        for _ in range(2):
            print(error_of(dist.init_process_group, "ferry", **alone))
    """
    errors = run(*python(with_probe(script))).stdout
    assert errors.count("Ferry's patch of torch.serialization._check_save_filelike") == 2


def test_saving_to_a_path_waits_for_each_card_in_use_before_it_truncates(tmp_path):
    script = f"""
        import io, pathlib, types
        dist.init_process_group("ferry", **alone)
        (path := pathlib.Path("{tmp_path}/checkpoint")).write_text("good")
        torch.cuda.is_initialized, torch.cuda.device_count = lambda: True, lambda: 3
        torch._C._cuda_hasPrimaryContext = lambda card: card != 1
        torch.cuda.current_stream = lambda card: types.SimpleNamespace(
            synchronize=lambda: print(card, path.read_text()))
        torch.save(7, io.BytesIO())
        torch.save(7, path)
        assert torch.load(path) == 7
    """
    assert run(*python(with_probe(script))).stdout == "0 good\n2 good\n"


SPY = """
from ferryccl import _shim
shim, seen = _shim.load(), []
create = shim.ferry_c10d_create
def spy(carrier, reference):
    new = reference._obj
    ranks = new.global_ranks[:1] if new.global_ranks else []
    seen.append((new.name.decode(), (new.label or b"").decode(), ranks))
    return create(carrier, reference)
shim.ferry_c10d_create = spy
"""


def test_threads_that_make_groups_at_once_keep_their_own_names():
    """Both threads enter torch's function before either goes on, and the first leaves first."""
    script = """
        import threading
        dist.init_process_group("gloo", **alone)
        getattr(c10d.Backend, "_ensure_backend_registered", str)("xccl")
        state = lambda: (c10d._XCCL_AVAILABLE, c10d.Backend._plugins.get("XCCL"))
        before = state()
        inside, go_on = ({name: threading.Event() for name in "ab"} for _ in range(2))

        def pause(timeout):
            inside[threading.current_thread().name].set()
            assert go_on[threading.current_thread().name].wait(60)
        def make(name):
            c10d._new_process_group_helper(1, 0, [0], "xccl", dist.HashStore(), name,
                                           timeout=dist.default_pg_timeout)

        c10d._check_valid_timeout = pause
        threads = [threading.Thread(target=make, args=[name], name=name) for name in "ab"]
        for thread in threads:
            thread.start()
            assert inside[thread.name].wait(60)
        for thread in threads:
            go_on[thread.name].set()
            thread.join()
        assert state() == before
        dist.ProcessGroupXCCL(dist.HashStore(), 0, 1)
        print(seen)
    """
    done = run(*python(with_probe(SPY) + inspect.cleandoc(script)), env={"FERRY_REPLACE": "xccl"})
    assert str([("xccl", "a", [0]), ("xccl", "b", [0]), ("xccl", "", [])]) in done.stdout


def test_a_group_keeps_its_name_if_torch_registers_ferry_while_making_it():
    script = """
        if not hasattr(dist.Backend, "_ensure_backend_registered"):
            ferryccl.register()
        dist.init_process_group("gloo", **alone)
        dist.new_group([0], backend="ferry", group_desc="mine")
        print(seen)
    """
    done = run_unpatched("\n" + SPY + inspect.cleandoc(script))
    assert str([("ferry", "mine", [0])]) in done.stdout


def test_nothing_walks_the_stack():
    walkers = (
        r"currentframe|_getframe|_current_frames|walk_(stack|tb)|(extract|format)_(stack|tb)"
        r"|inspect\.(stack|trace)|get(outer|inner)frames|\b(f_back|f_locals|tb_frame|tb_next)\b"
    )
    assert SOURCES and not [name for name, text in SOURCES.items() if re.search(walkers, text)]


def test_one_function_wraps_the_making_of_groups():
    helper = "_new_process_group_helper"
    assert [name for name, text in SOURCES.items() for _ in re.findall(helper, text)] == [
        "_patches.py"
    ]
    script = f"""
        dist.init_process_group("ferry", **alone)
        print(hasattr(c10d.{helper}.__wrapped__, "__wrapped__"))
    """
    assert run(*python(with_probe(script)), env={"FERRY_ISOLATE": "1"}).stdout == "False\n"
