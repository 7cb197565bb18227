#!/usr/bin/env bash
# Builds, tests and benchmarks on a machine with an NVIDIA card, which the ranks share.
#
#   tests/gpu.sh [STEP...]     steps: core hosts torch graphs faults routes examples outside nccl
#                              bench (default: all)
#
# Needs no network, but a Python with torch, pytest, pytest-xdist, scikit-build-core, transformers
# and matplotlib. "outside" also needs expecttest, and "hosts" skips without root and libfabric. The
# results of "bench" go to $OUT, or else to build/bench. It includes NCCL if $NCCL is a libnccl.so.2.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1 PYTHONPATH=$PWD/build/site${PYTHONPATH:+:$PYTHONPATH}
export PATH=$PWD/build/site/bin:$PATH
failed=()

# limited SECONDS COMMAND...
limited() {
    local start=$SECONDS
    echo "== ${*:2}"
    timeout -k 5 "$@" || failed+=("${*:2}")
    echo "   ($((SECONDS - start)) s)"
}

pytest=(python3 -m pytest -q --device cuda --tb=short -p no:cacheprovider -p no:benchmark)
torch_tests=(tests/test_{collectives,tensors,order,work,streams,training,reported_cases,takeover,first_use}.py
    tests/test_{two_orders,callbacks,sparse,flight_recorder,groups,fsdp}.py)

step_build() {
    limited 120 python3 -m pip install -q --no-build-isolation --no-index --no-deps --upgrade \
        --target build/site .
    limited 60 cmake -S . -B build -DFERRY_BUILD_TESTS=ON --log-level=ERROR
    limited 120 sh -c 'python3 -m ferryccl build & cmake --build build -j 16 >/dev/null && wait $!'
}

step_core() {
    limited 600 "${pytest[@]}" -n 8 tests/test_{core,command}.py
    limited 60 "${pytest[@]}" tests/test_trace.py -k "(chunks and sim) or traced"
    limited 240 "${pytest[@]}" -rP -m gpu tests/test_{selftest,doctor*,launcher*}.py
}

step_hosts() {
    limited 200 "${pytest[@]}" -n 8 tests/test_hosts.py tests/test_hosts_torch.py
}

step_torch() {
    limited 300 "${pytest[@]}" -n 4 --dist loadfile "${torch_tests[@]}"
}

step_graphs() {
    for path in auto stepped; do
        limited 180 env SUITE_THREADS=1 CUDA_DEVICE_MAX_CONNECTIONS=32 CUDA_MODULE_LOADING=EAGER \
            FERRY_PATH=$path build/tests/c/replays cuda 2 1000000
    done
    limited 200 build/tests/c/replay_kills cuda 2 100 4
    limited 240 "${pytest[@]}" tests/test_graphs.py tests/test_bench.py
}

step_faults() {
    limited 200 "${pytest[@]}" -n 4 -v -rP tests/test_{failures,interrupts}.py
}

step_routes() {
    local tests=(tests/test_{collectives,tensors,order,work,streams,training}.py -k 'not inductor')
    local expandable=PYTORCH_ALLOC_CONF=expandable_segments:True
    for setting in $expandable FERRY_ORDER=host "FERRY_ORDER=host $expandable" \
        "FERRY_ROUTE=bounce $expandable" FERRY_ROUTE=caller; do
        # shellcheck disable=SC2086
        limited 240 env $setting "${pytest[@]}" -n 4 --dist loadfile "${tests[@]}"
    done
}

step_examples() {
    for setting in FERRY_ORDER=stream FERRY_ORDER=host FERRY_ROUTE=caller \
        CUDA_DEVICE_MAX_CONNECTIONS=1; do
        limited 150 env $setting "${pytest[@]}" -n 4 -rP tests/test_examples.py
    done
    limited 60 ferry run -n 4 python3 examples/train_gpt.py
}

step_outside() {
    limited 300 "${pytest[@]}" -rP tests/test_outside_programs.py
}

step_nccl() {
    limited 200 "${pytest[@]}" -n 4 -rP tests/test_nccl_programs.py
}

step_bench() {
    limited 900 python3 bench/compare.py --device cuda --out "${OUT:-build/bench}" \
        ${NCCL:+--nccl "$NCCL"}
}

[ $# -gt 0 ] || set -- core hosts torch graphs faults routes examples outside nccl bench
step_build
[ ${#failed[@]} -gt 0 ] || for step in "$@"; do "step_$step"; done
for command in "${failed[@]}"; do echo "FAILED: $command"; done
[ ${#failed[@]} -eq 0 ]
