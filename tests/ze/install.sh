#!/usr/bin/env bash
# Unpacks what the Level Zero, SYCL, SPIR-V and declaration tests need, and leaves the system alone.
# Usage: install.sh [DIR]. Needs Debian's apt, micromamba, and pip in $PYTHON (python3).
set -euo pipefail
root=$(realpath -m "${1:-$(dirname "$0")/../../build/level-zero}")

# Usage: sid DIR PACKAGE... These come with the newer libc that they need.
sid() {
    local apt=$1/apt uri
    uri=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$')
    uri=${uri%%$'\n'*}
    mkdir -p "$apt"/{lists/partial,cache/archives/partial,parts}
    touch "$apt/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $uri sid main" >"$apt/list"
    local options=(-qq -o "Dir::Etc::SourceList=$apt/list" -o "Dir::Etc::SourceParts=$apt/parts"
        -o "Dir::State::Lists=$apt/lists" -o "Dir::State::status=$apt/status"
        -o "Dir::Cache=$apt/cache" -o Acquire::Languages=none)
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install -y --download-only --no-install-recommends "${@:2}"
    for package in "$apt"/cache/archives/*.deb; do
        dpkg-deb -x "$package" "$1"
    done
    for package in "${@:2}"; do
        basename -s .deb "$apt/cache/archives/$package"_*.deb
    done >"$1/versions"
    rm -r "$apt"
}

# A loader and validation layer that run on the system's libc, with the C++ library that they need.
loader() {
    micromamba create -q -y -p "$1/prefix" -c conda-forge level-zero
    cp -P "$1"/prefix/lib/lib{ze_*,stdc++.so.*,gcc_s.so.*} "$1"
    basename -s .json "$1"/prefix/conda-meta/level-zero-*.json >"$1/versions"
    rm -r "$1/prefix"
}

# Usage: wheels DIR PATTERN REQUIREMENT... Keeps the files whose path matches, less two folders.
wheels() {
    "${PYTHON:-python3}" -m pip download -q --disable-pip-version-check -d "$1/wheels" "${@:3}"
    "${PYTHON:-python3}" - "$1" "$2" <<'EOF'
import pathlib, re, sys, zipfile

root = pathlib.Path(sys.argv[1])
for wheel in map(zipfile.ZipFile, root.glob("wheels/*.whl")):
    for entry in wheel.infolist():
        entry.filename = entry.filename.split("/", 2)[-1]
        if re.fullmatch(sys.argv[2], entry.filename):
            wheel.extract(entry, root)
EOF
    basename -a "$1"/wheels/*.whl | cut -d- -f1,2 >"$1/versions"
    rm -r "$1/wheels"
}

# Intel's SYCL runtime and both of its Level Zero adapters, less 700 MB that compiles kernels.
# pip chooses the wheels that go with the runtime, as those of different releases do not fit.
sycl() {
    local libraries='(sycl|ur_loader|ur_adapter_level_zero(_v2)?|umf|hwloc|intlc)\.so\.\d+'
    wheels "$1" "include/.*|lib/lib($libraries|(imf|svml|irng)\.so)" "intel-sycl-rt==$2.*"
}

# Intel's OpenCL runtime for CPUs, which executes SPIR-V.
opencl() {
    local libraries='(tbb|tbbmalloc|intlc)\.so\.\d+|(intelocl|imf|svml|irng|ocl_svml_..)\.so'
    wheels "$1" "lib/(cl.*|libcommon_clang\.so\..*|lib($libraries))" \
        {intel-opencl-rt,intel-cmplr-lib-rt}'==2026.2.*'
}

cuda() {
    local nvcc header
    if nvcc=$(command -v nvcc) && header=$(realpath -m "$nvcc/../../include/cuda.h") &&
        [ -f "$header" ]; then
        mkdir "$1/include"
        cp "$header" "$1/include"
        awk '/^#define CUDA_VERSION/ { print "cuda.h-" $3 }' "$header" >"$1/versions"
    else
        wheels "$1" 'include/cuda\.h' nvidia-cuda-runtime
    fi
}

# Usage: unpack FOLDER FUNCTION [ARGUMENT...]. The list of versions marks a folder as complete.
unpack() {
    if [ ! -s "$root/$1/versions" ]; then
        rm -rf "${root:?}/$1" "$root/$1.partial"
        mkdir -p "$root/$1.partial"
        "$2" "$root/$1.partial" "${@:3}"
        mv "$root/$1.partial" "$root/$1"
    fi
    echo "$1: $(xargs <"$root/$1/versions")"
}

unpack debian sid libze-dev libze1 libze-intel-gpu1 libze-intel-gpu-dev
unpack ocloc sid intel-ocloc libigc2
unpack loader loader
unpack cuda cuda
unpack opencl opencl
# torch 2.9 and 2.10 come with the first, later releases with the second.
unpack sycl-2025 sycl 2025.3
unpack sycl-2026 sycl 2026.2
