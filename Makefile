# Thin entries over CMake. docs/development.md describes them.

export OPKILN_DEV_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/opkiln-dev
TOOLS := $(OPKILN_DEV_ENV)/venv/bin
CXX_FILES = $(shell find client common daemon examples kernels tests -name '*.cc' -o -name '*.cu' -o -name '*.h')
FUZZ_SECONDS ?= 300

# $(call cmake,FOLDER,OPTIONS)
cmake = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING $(2) && cmake --build build/$(1)
# Without this flag, clang would use Debian's libstdc++, which is older than GCC 16's.
GCC_LIBRARY = --gcc-install-dir=$(dir $(shell g++ -print-libgcc-file-name))
CLANG = -DOPKILN_TESTS=ON -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_FLAGS=$(GCC_LIBRARY)
# $(call sanitized_units,FOLDER,SANITIZERS)
sanitized_units = $(call cmake,$(1),$(CLANG) -DOPKILN_SANITIZE='$(2)') --target unit_tests && \
	build/$(1)/tests/unit_tests --gtest_brief=1
sanitized = $(call sanitized_units,$(1),$(2)) && cmake --build build/$(1) && \
	OPKILN_TEST_BUILD=build/$(1) $(TOOLS)/pytest -q -m 'not python and not unsanitized and not full'

.PHONY: all deps demo test-build test lint format test-full test-torches test-gpu bench-gpu test-asan test-tsan fuzz bench released wheel deb clean
.NOTPARALLEL:

all:
	deploy/install-deps build
	$(call cmake,release)

deps:
	deploy/install-deps test

demo: all
	PATH="$(CURDIR)/build/release/stage/bin:$$PATH" python3 examples/demo.py

test-build: deps
	$(call cmake,release,-DOPKILN_TESTS=ON -DPython_EXECUTABLE=$(TOOLS)/python)

test: test-build
	build/release/tests/unit_tests --gtest_brief=1
	$(call sanitized_units,tsan,thread)
	$(TOOLS)/pytest -q -n auto -m 'not root and not full'
	@# A mount changes what every other test's daemon sees, so these run alone.
	$(TOOLS)/pytest -q -m 'root and not full'

lint: test-build
	clang-format-22 --dry-run --Werror $(CXX_FILES)
	$(TOOLS)/ruff format --check
	$(TOOLS)/ruff check
	$(TOOLS)/mypy
	cd deploy/slurm && shellcheck -x -e SC1091 count-job epilog prolog task-prolog train.sbatch ../build-released ../build-wheel ../install-deps
	run-clang-tidy-22 -quiet -j "$$(nproc)" -p build/release '^(?!.*\.pb\.cc$$)' \
		-extra-arg=$(GCC_LIBRARY) -extra-arg=-Wno-unknown-warning-option -extra-arg=-Wthread-safety

format: deps
	clang-format-22 -i $(CXX_FILES)
	$(TOOLS)/ruff format

test-full: test test-asan test-tsan fuzz wheel released
	$(TOOLS)/pytest -q -m full

test-torches: test-build
	deploy/install-deps full
	$(TOOLS)/pytest -q -m full tests/e2e/test_parity.py

# These two need only the wheel in dist/, and a Python that has torch, pytest and pytest-xdist.
ON_WHEEL := OPKILN_TEST_BUILD=build/gpu OPKILN_TEST_OWN_TOOLS=1 python3

build/gpu/stage: $(wildcard dist/*.whl)
	rm -rf $@
	python3 -m pip install --quiet --no-index --target $@ dist/*.whl

test-gpu: build/gpu/stage
	$(ON_WHEEL) -m pytest -q -n auto tests/gpu

bench-gpu: build/gpu/stage
	$(ON_WHEEL) -m tests.bench $(or $(ONLY),softmax cold-cuda)

released: deps
	deploy/build-released

wheel:
	deploy/install-deps full
	deploy/build-wheel dist

deb: all
	cpack --config build/release/CPackConfig.cmake -B dist

test-asan: deps
	$(call sanitized,asan,address;undefined)

test-tsan: deps
	$(call sanitized,tsan,thread)

fuzz: deps
	$(call cmake,fuzz,$(CLANG) -DOPKILN_FUZZ=ON -DOPKILN_SANITIZE='address;undefined') --target fuzzers
	tests/fuzz/run build/fuzz/tests $(FUZZ_SECONDS)

bench: test-build
	deploy/install-deps bench
	$(TOOLS)/python -m tests.bench $(ONLY)

clean:
	rm -rf build
