"""A rank of a C job, which prints the sum of a number, or Ferry's error.

The number is 10 * JOB + the rank. JOB comes from the last argument, the environment, a file `job`
or stdin. The rank first waits for the file `go-JOB-RANK` in $SIGNALS, if that is set.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

INT32, SUM = 5, 0
ferry = ctypes.CDLL(str(Path(__file__).parent.parent / "build/libferry.so"))
ferry.ferry_last_error.restype = ctypes.c_char_p


def read_job():
    if len(sys.argv) > 1 or "JOB" in os.environ:
        return int(sys.argv[-1] if len(sys.argv) > 1 else os.environ["JOB"])
    return int(Path("job").read_text() if Path("job").exists() else input())


def be_rank(job):
    rank = int(os.environ["RANK"])
    while "SIGNALS" in os.environ and not Path(os.environ["SIGNALS"], f"go-{job}-{rank}").exists():
        time.sleep(0.01)
    comm, value, one = ctypes.c_void_p(), ctypes.c_int(10 * job + rank), ctypes.c_size_t(1)
    at = ctypes.byref(value)
    failed = ferry.ferry_comm_create_from_env(ctypes.byref(comm), None) or ferry.ferry_all_reduce(
        at, at, one, INT32, SUM, comm, None
    )
    outcome = ferry.ferry_last_error().decode() if failed else value.value
    os.write(1, f"{job}.{rank}: {outcome}\n".encode())
    ferry.ferry_comm_destroy(comm)


if __name__ == "__main__":
    be_rank(read_job())
