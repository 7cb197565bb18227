"""What a stranger on the network can see, change and reach."""

import contextlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import (
    STEADY,
    TOKEN,
    address_of,
    await_running,
    errors_of,
    faulty_fabric,
    finish,
    job_on,
    network_for,
    only_on_rank,
    suite_variables,
    tcp_sockets,
)
from live_job import hear, script
from matrix import thorough
from programs import FERRY, ROOT, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

SECRET = b"a tensor that nobody else may read. "


@contextlib.contextmanager
def capture(net):
    """Gives a bytearray that holds, afterwards, all that has crossed the first host's cable."""
    command = [*net.hosts[0].prefix, sys.executable, Path(__file__).with_name("cable_tap.py")]
    seen = bytearray()
    with subprocess.Popen([*command, "eth0"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tap:
        tap.stdout.readline()
        yield seen
        seen += tap.communicate()[0]


@pytest.mark.parametrize("encrypts", [True, False])
def test_the_cable_shows_no_token_and_by_default_no_tensor(encrypts):
    env = {} if encrypts else {"FERRY_ENCRYPT": "0"}
    with network_for("010") as net, capture(net) as seen:
        env |= suite_variables(net, "010")
        done = run(SUITE, "secrets_cross_in_every_kind_of_communicator", "cpu", 3, env=env)
    tokens = [TOKEN["FERRY_JOB_TOKEN"], *done.stdout.split()]
    assert len(seen) > 10 * 20000 * len(SECRET) and len(tokens) == 5
    assert [token for token in tokens if token.encode() in seen] == []
    assert (SECRET in seen) != encrypts


def test_under_pytorch_the_store_shows_neither_and_nor_do_traces_or_the_status(tmp_path):
    source = f"""
        import subprocess
        dist.init_process_group("ferry")
        data = torch.frombuffer(bytearray({SECRET * 10!r}), dtype=torch.uint8)
        dist.broadcast(data, 0, dist.new_group())
        status = subprocess.check_output([{str(FERRY)!r}, "status", "--json"], text=True)
        dist.barrier()
        say(str(os.getpid()) in status, os.environ["FERRY_JOB_TOKEN"] in status)
    """
    env = {"FERRY_TRACE": str(tmp_path)}
    with (
        network_for("01") as net,
        capture(net) as seen,
        job_on(net, "01", script(source), env) as ranks,
    ):
        assert [hear(rank) for rank in ranks] == ["True False"] * 2
        said = "".join(rank.communicate()[1] for rank in ranks)
    traces = "".join(trace.read_text() for trace in tmp_path.iterdir())
    assert b"ferry/address" in seen and "broadcast" in traces
    assert SECRET not in seen
    assert TOKEN["FERRY_JOB_TOKEN"] not in said + traces + seen.decode("latin-1")


def test_the_store_alone_lets_nobody_in():
    with network_for("01") as net:
        run(SUITE, "the_store_alone_lets_nobody_in", "cpu", 2, env=suite_variables(net, "01"))


@pytest.mark.parametrize("encrypt", ["1", "0"])
@pytest.mark.parametrize("harm", ["flip", "repeat", "drop"])
def test_a_harmed_frame_is_named(harm, encrypt):
    env = faulty_fabric() | {"FERRY_ENCRYPT": encrypt}
    command = only_on_rank(1, f"FABRIC_FAULT={harm}")
    with network_for("01") as net, job_on(net, "01", command, env) as ranks:
        for error in errors_of(ranks):
            assert "on rank 0, what rank 1 sent over the network is unreadable" in error


def test_all_ranks_must_agree_on_encryption():
    with network_for("001") as net, job_on(net, "001", only_on_rank(1, "FERRY_ENCRYPT=0")) as ranks:
        for error in errors_of(ranks):
            assert "FERRY_ENCRYPT is 1 on rank 0 but 0 on rank 1; all ranks must agree" in error


@pytest.mark.parametrize("rank", [0, 1])
def test_a_missing_openssl_is_named(rank, tmp_path):
    (tmp_path / "libssl.so.3").touch()
    command = only_on_rank(rank, f"LD_LIBRARY_PATH={tmp_path}")
    with network_for("01") as net, job_on(net, "01", command) as ranks:
        (error,) = errors_of([ranks[rank]])
    assert f"rank {rank} cannot start: a job on several hosts needs OpenSSL 3" in error


def test_rank_0_listens_only_at_the_masters_address():
    with network_for("01") as net, job_on(net, "01", STEADY, present=[0]) as first:
        while not (listeners := tcp_sockets(net.hosts[0], "-l")):
            assert first[0].poll() is None
        assert [line.split()[3] for line in listeners] == [f"{address_of(0)}:29501"]
        with job_on(net, "01", STEADY, present=[1]) as second:
            await_running(first + second)
            finish(first + second)


@pytest.mark.parametrize("layout", ["0011", *thorough("0120")])
def test_a_firewall_need_open_only_the_given_ports(layout, require):
    require(shutil.which("nft"), "nftables")
    rules = """
        table inet wall { chain in { type filter hook input priority 0;
            tcp flags == syn tcp dport != { 29501, 40000-40009 } reject with tcp reset; }; }
    """
    with network_for(layout) as net:
        for host in net.hosts:
            host.run("nft", "-f", "-", stdin=rules)
        env = suite_variables(net, layout) | {"FERRY_MEETING_PORT": "29501"}
        case = "secrets_cross_in_every_kind_of_communicator"
        run(SUITE, case, "cpu", 4, env=env | {"FERRY_PORTS": "40000-40009"})


def test_too_few_ports_are_named():
    env = {"FERRY_PORTS": "40000-40003"}
    with network_for("0001") as net, job_on(net, "0001", STEADY, env) as ranks:
        for error in errors_of(ranks):
            assert "all ports from 40000 to 40003 are in use; widen FERRY_PORTS" in error


def complaints(text, folder):
    """What the compiler says of each declaration beside OpenSSL's own."""
    lines = ["#include <openssl/err.h>", "#include <openssl/ssl.h>", text]
    lines += [
        f'_Static_assert(OS_{name} == {name}, "{name}");'
        for name in re.findall(r"\bOS_(\w+) =", text)
    ]
    lines += [
        "#define SAME(result, name, ...) _Static_assert("
        "__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name);",
        "OPENSSL_FUNCTIONS(SAME)",
    ]
    (program := folder / "check.c").write_text("\n".join(lines))
    options = ["-fsyntax-only", "-w", "-I", ROOT / "src", "-I", ROOT / "include"]
    return run("cc", *options, program, status=None).stderr


def test_openssls_declarations_match_and_a_mistake_is_caught(tmp_path, require):
    require(Path("/usr/include/openssl/ssl.h").exists(), "OpenSSL's headers")
    text = (ROOT / "src/net/openssl.h").read_text()
    assert not (said := complaints(text, tmp_path)), said
    wrong = text.replace("PEER = 1", "PEER = 2").replace("F(long, BIO_ctrl", "F(int, BIO_ctrl")
    said = complaints(wrong, tmp_path)
    assert '"SSL_VERIFY_PEER"' in said and '"BIO_ctrl"' in said
