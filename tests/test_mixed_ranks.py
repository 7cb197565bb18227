"""Jobs in which only some ranks use Ferry."""

import pytest
from live_job import hear, live_job, script
from matrix import thorough

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize(
    ("plain", "store_ends"), [(0, True), *thorough((0, False), (1, False), (1, True))]
)
def test_the_error_suggests_it(plain, store_ends):
    source = f"""
        from datetime import timedelta
        port = int(os.environ["MASTER_PORT"])
        store = dist.TCPStore("127.0.0.1", port, 2, is_master=rank == {plain})
        if rank == {plain}:
            store.get("go")
            time.sleep(1 if {store_ends} else 100)
            os._exit(0)
        dist.init_process_group("ferry", store=dist.HashStore(), rank=0, world_size=1)
        dist.destroy_process_group()
        store.set("go", "")
        timeout = timedelta(seconds=30 if {store_ends} else 1)
        try:
            dist.init_process_group("ferry", store=store, rank=rank, world_size=2, timeout=timeout)
        except dist.DistBackendError as error:
            say(repr(error))
    """
    with live_job(2, script(source)) as ranks:
        error = hear(ranks[1 - plain])
    assert ("the store failed" if store_ends else "timed out") in error
    assert f"waiting for rank {plain}; " in error
    assert "may be using another back end" in error and "`ferry run`" in error
