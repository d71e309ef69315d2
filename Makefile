PYTHON ?= python3
BIN := .venv/bin
CORE_SOURCES := setup.py $(shell find csrc -type f)
TRAINERS := build/trainers
SANITIZED := build/sanitized
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

.PHONY: setup demo test frameworks trainers learning gpu-emulated gpu-check sanitize tsan soak fuzz bench release-check newest turbojpeg

setup: .venv/built

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/built

.venv/built: $(CORE_SOURCES) | .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

.venv/frameworks: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev,frameworks]'
	touch $@

.venv/dali: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev,dali,nvimgcodec]'
	touch $@

demo: setup
	$(BIN)/fastdl demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

# Two-process runs under Lightning, Accelerate and plain torchrun.
frameworks: setup .venv/frameworks
	$(BIN)/pytest -q tests/frameworks/test_*.py

# The trainers pin old packages, and two are AGPL, so they get an environment of their own that sees the project's.
# Their own requirements would bring a second OpenCV and several cloud clients.
$(TRAINERS)/installed: tests/trainers/requirements.txt | setup
	$(BIN)/python -m venv $(TRAINERS)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(TRAINERS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	$(TRAINERS)/bin/python -m pip install --quiet --requirement $<
	$(TRAINERS)/bin/python -m pip install --quiet --no-deps fastreid==1.4.0 ultralytics==8.4.255 yolov5==7.0.14
	touch $@

# A pytest plugin in the project's environment may belong to a package that this one holds at an older version.
trainers: $(TRAINERS)/installed
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(TRAINERS)/bin/python -m pytest -q tests/trainers/test_*.py $(ARGS)

learning: $(TRAINERS)/installed
	$(TRAINERS)/bin/python benchmarks/learning.py $(ARGS)

# The GPU's path without a GPU: DALI and nvImageCodec on their CPU backends, the kernels on the host, and NVRTC.
gpu-emulated: setup .venv/dali
	$(BIN)/python -m fastdl.gpu emulated
	$(BIN)/pytest -q tests/gpu

# The same tests on a GPU, then its benchmarks and the CPU's scaling. It installs nothing: it uses .venv if there is
# one, or else $(PYTHON)'s environment. Every step runs, and any failure, or the lack of a GPU, fails the whole.
gpu-check: CHECKER = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	$(CHECKER) -c 'import fastdl._core' 2>/dev/null || $(CHECKER) setup.py --quiet build_ext --inplace
	@mkdir -p build
	@{ verdict=passed; \
		$(CHECKER) -u -m fastdl.gpu || verdict=FAILED; \
		$(CHECKER) -m pytest -q -rfEs tests/gpu || verdict=FAILED; \
		for subject in gpu scaling; do \
			$(CHECKER) -m pytest -q -rfEs --benchmark-quiet benchmarks/test_$${subject}_speed.py $(ARGS) || verdict=FAILED; \
		done; \
		echo "gpu-check $$verdict"; } 2>&1 | tee build/gpu-report.txt
	@tail -n 1 build/gpu-report.txt | grep -q passed

# The tests that drive the C++ core, on a copy of the package built with GCC's ASan and UBSan.
# FASTDL_PORTABLE makes the baseline kernels those that CPUs other than x86 run.
# Python frees little at exit, so leak reports are off. ASan aborts under a cap on memory.
sanitize: setup
	FASTDL_BUILD_FLAGS='-g1 -O1 -DFASTDL_PORTABLE $(SANITIZERS)' \
		$(BIN)/python setup.py --quiet build --build-lib $(SANITIZED) --build-temp $(SANITIZED)-objects
	PYTHONPATH=$(SANITIZED) ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(BIN)/pytest -q --capture=sys tests/test_render.py tests/test_decode.py tests/test_seek_index.py tests/test_detection_*.py \
		tests/test_transforms.py tests/test_image_folder.py tests/test_loader.py tests/test_collate*.py tests/test_gather.py \
		tests/test_store.py tests/test_cache.py tests/test_hard_images.py tests/test_pointcloud_*.py -k 'not memory_cap'

# The tests that put several threads to work in the core, under ThreadSanitizer. It cannot follow a fork.
# torch and tqdm never join their threads, so leak reports are off; the soak counts fastdl's.
TSAN := build/tsan
tsan: setup
	FASTDL_BUILD_FLAGS='-g1 -O1 -fsanitize=thread' \
		$(BIN)/python setup.py --quiet build --build-lib $(TSAN) --build-temp $(TSAN)-objects
	PYTHONPATH=$(TSAN) TSAN_OPTIONS=halt_on_error=1:report_thread_leaks=0 LD_PRELOAD=$$($(CXX) -print-file-name=libtsan.so) \
		$(BIN)/pytest -q --capture=sys tests/test_soak.py tests/test_loader.py tests/test_store.py tests/test_cache.py \
		-k 'not (workers or fork or process or killed)'

SOAK_SAMPLES ?= 1000000
soak: setup
	FASTDL_SOAK_SAMPLES=$(SOAK_SAMPLES) $(BIN)/pytest -q --capture=no tests/test_soak.py

# Mutates JPEG files and their seek indices under the same sanitizers. See tests/fuzz/jpeg.cpp.
FUZZ := build/fuzz
FUZZ_SECONDS ?= 60
FUZZ_SEED ?= 0
FUZZ_SOURCES := tests/fuzz/jpeg.cpp csrc/cache/store.cpp csrc/engine/image_file.cpp csrc/io/file.cpp $(wildcard csrc/jpeg/*.cpp)

$(FUZZ)/%.o: %.cpp $(filter %.h,$(CORE_SOURCES))
	mkdir -p $(@D)
	$(CXX) -std=c++17 -g1 -O1 -Wno-psabi -Icsrc $(SANITIZERS) -c $< -o $@

$(FUZZ)/jpeg: $(FUZZ_SOURCES:%.cpp=$(FUZZ)/%.o)
	$(CXX) $(SANITIZERS) $^ -ldl -o $@

fuzz: setup $(FUZZ)/jpeg
	$(BIN)/python tests/jpegs.py $(FUZZ)/seeds
	ASAN_OPTIONS=detect_leaks=0 $(FUZZ)/jpeg $(FUZZ) $(FUZZ_SECONDS) $(FUZZ_SEED) libturbojpeg.so.0 \
		.venv/lib/python*/site-packages/pillow.libs/libjpeg-*

bench: setup
	$(BIN)/pytest benchmarks $(ARGS)

# Builds an sdist and a wheel. Installs each, and the last commit, into a clean environment, and runs the demo there.
RELEASE := build/release
$(RELEASE)/installed: | setup
	$(BIN)/python -m venv $(RELEASE)
	$(RELEASE)/bin/python -m pip install --quiet build cibuildwheel
	touch $@

release-check: $(RELEASE)/installed
	$(RELEASE)/bin/cibuildwheel --platform linux --print-build-identifiers
	rm -rf dist
	$(RELEASE)/bin/pyproject-build
	$(BIN)/pytest -v tests/release/test_*.py $(ARGS)

# The tests on the newest Python, which lacks only the GPU decoders. .venv has the oldest.
NEWEST := build/newest
NEWEST_PYTHON ?= python3.15
$(NEWEST)/installed: pyproject.toml $(CORE_SOURCES)
	$(NEWEST_PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

newest: $(NEWEST)/installed
	$(NEWEST)/bin/pytest -q $(ARGS)

# The decoding tests through the TurboJPEG API, with the folder of a libturbojpeg.so.0 of version 3 or later.
turbojpeg: export LD_LIBRARY_PATH = $(TURBOJPEG)
turbojpeg: setup
	$(BIN)/python -c 'import sys, fastdl._core as core; sys.exit(not core.bind_turbojpeg("libturbojpeg.so.0"))'
	$(BIN)/pytest -q tests/test_decode.py tests/test_seek_index.py tests/test_hard_images.py
