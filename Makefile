# make          the program, at build/refract, and the two libraries
# make run      train a small federation
# make install  under DESTDIR and PREFIX; see also packaging/
# make test     the whole suite; T=WORD runs the tests whose names hold WORD
# make sanitize the suite under AddressSanitizer and UBSan
# make lint     formatting, static analysis, types, and warnings as errors
# make bench    speed and memory beside the peers; PARTS=NAMES runs only some
# make accuracy the accuracy table of docs/results.md
# make bench-attacks, make bench-privacy  those of docs/guard.md and privacy.md
# make experiments CIFAR=PATH  the studies of docs/experiments.md
# make suite DATA=FOLDER  the default beside its rivals on the jobs of docs/suite.md
# make bench-ranks  two MPI ranks beside one process
# make bench-certify REFERENCES=FOLDER  what docs/certify.md reports
# make bench-finetune CIFAR=FOLDER PLAYS=FILE  fine-tuning beside FedAvg and LoRA
#
# WERROR=1 makes warnings errors, which spares `make lint` a build of its own.
# Each installs the Debian packages that it needs, if any are missing.

BUILD ?= build
CFLAGS ?= -O3 -g
ifeq ($(origin CC),default)
CC := gcc
endif

ifdef SYSROOT
override CC += --sysroot=$(SYSROOT)
endif

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wvla \
            -Wmissing-prototypes -Wno-unused-parameter \
            -Wno-missing-field-initializers $(if $(WERROR),-Werror)

# These ask pkg-config only when a recipe runs, after the packages are in.
PACKAGES := openblas lapacke jansson yaml-0.1 zlib libturbojpeg libpng libexif \
            libprotobuf-c libxxhash libcurl libmicrohttpd gnutls libsodium \
            libarchive
INCLUDES = -I. -isystem $(BUILD)/generated  $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
LIBS = $(shell pkg-config --libs $(PACKAGES)) -lcsv -lm -pthread

# Only the vector kernels may fuse a multiply and an add: results elsewhere
# must not depend on what the compiler felt like.
LANGUAGE = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 $(INCLUDES) $(WARNINGS)
COMPILE = $(CC) $(LANGUAGE) -ffp-contract=off -fno-math-errno -fPIC -pthread \
          -ffunction-sections -fdata-sections -MMD -MP $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(CFLAGS) $(LDFLAGS)

say = @$(if $(V),,printf '  %-4s %s\n' $(1) $@;)$(if $(V),set -x;) mkdir -p $(@D);
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SUFFIXES:
MAKEFLAGS += --no-print-directory
ifeq ($(MAKELEVEL)$(filter -j%,$(MAKEFLAGS)),0)
MAKEFLAGS += -j$(shell nproc)
endif

# ---- The vector kernels, once for each instruction set ----------------------

ISAS := base
ISA_base := -DRF_LANES=4
ISA_avx2 := -DRF_LANES=8 -mavx2 -mfma
ISA_avx512 := -DRF_LANES=16 -mavx512f -mavx512vl -mfma
ARCH ?= $(shell uname -m)
ifeq ($(ARCH),x86_64)
ISAS += avx2 avx512
endif

# AVX-512's sixteen lanes on any processor, so that tests reach that code.
# Without a vector unit GCC would take many minutes over them.
ISA_wide := -DRF_LANES=$(if $(filter arm%,$(ARCH:arm64=)),4,16) -Wno-psabi

VECTOR_SOURCES := $(wildcard nn/kernels/vector/*.c)
vector_objects = $(VECTOR_SOURCES:nn/kernels/vector/%.c=$(BUILD)/obj/$(1)/%.o)
isa_flags = $(ISA_$(1)) -DRF_ISA=$(1) -DRF_ISA_NAME='"$(1)"'

define isa_rule
$$(BUILD)/obj/$(1)/%.o: nn/kernels/vector/%.c Makefile | setup-build
	$$(call say,CC) $$(COMPILE) -O2 -ffp-contract=fast $$(call isa_flags,$(1)) -c $$< -o $$@
endef
$(foreach isa,$(ISAS) wide,$(eval $(call isa_rule,$(isa))))

# ---- Libraries and the program ----------------------------------------------

# What a device links: no BLAS, and no image decoders.
DEVICE_FORMATS := $(addprefix formats/,checkpoint_*.c dataset.c json.c \
                  run_folder.c safetensors_*.c scaling.c source.c yaml.c)
DEVICE_TRANSPORT := $(filter-out transport/http_server% transport/listener.c \
                    transport/certificate.c transport/secret.c,$(wildcard transport/*.c))
DEVICE := $(call objects,core/*.c nn/*.c nn/kernels/*.c client/*.c $(DEVICE_FORMATS) \
          $(DEVICE_TRANSPORT)) $(BUILD)/obj/refract.pb-c.o \
          $(foreach isa,$(ISAS),$(call vector_objects,$(isa)))
SERVER := $(filter-out $(DEVICE),$(call objects,formats/*.c backends/*.c \
          spectral/*.c sampling/*.c aggregation/*.c transport/*.c \
          certify/*.c certify/*/*.c server/*.c server/*/*.c))
ARCHIVES := $(BUILD)/librefract-server.a $(BUILD)/librefract.a

.PHONY: all
all: $(BUILD)/refract

MESSAGES := $(BUILD)/generated/transport/refract.pb-c.h
$(MESSAGES): transport/refract.proto | setup-build
	$(call say,PB) protoc-c --c_out=$(BUILD)/generated $<

$(BUILD)/obj/refract.pb-c.o: $(MESSAGES) Makefile
	$(call say,CC) $(COMPILE) -w -c $(MESSAGES:.h=.c) -o $@

$(BUILD)/obj/%.o: %.c Makefile $(MESSAGES)
	$(call say,CC) $(COMPILE) -c $< -o $@

# No result depends on these sums, which only check others.
$(BUILD)/obj/core/sums.o: COMPILE += -ffp-contract=fast

# Its loops say which sums may be reordered, and read no exception flags.
$(BUILD)/obj/certify/%.o: COMPILE += -fopenmp-simd -fno-trapping-math

$(BUILD)/obj/nn/builtin.o: $(wildcard nn/models/*.yaml)

$(BUILD)/librefract.a: $(DEVICE)
$(BUILD)/librefract-server.a: $(SERVER)
$(ARCHIVES):
	$(call say,AR) rm -f $@; $(AR) rcs $@ $^

$(BUILD)/refract: $(call objects,cli/*.c) $(ARCHIVES)
	$(call say,LD) $(LINK) $^ $(LIBS) -o $@

.PHONY: run
run: $(BUILD)/refract | setup-data
	$(BUILD)/refract simulate examples/fashion-mnist.yaml

# ---- Tests ------------------------------------------------------------------

C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/test_*.c))
WRAPPED := posix_memalign write pwrite64 fsync rename

$(BUILD)/tests/test_kernels: $(call vector_objects,wide)
$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(call objects,tests/support/*.c) $(ARCHIVES)
	$(call say,LD) $(LINK) $(WRAPPED:%=-Wl,--wrap=%) $^ $(LIBS) -lcmocka -o $@

.PHONY: test test-programs sanitize
test-programs: $(BUILD)/refract $(BUILD)/bench/bench $(C_TESTS)

test: test-programs | setup-data setup-python
	@REFRACT_BUILD=$(BUILD) .venv/bin/pytest -n auto --dist worksteal $(PYTEST_FLAGS) \
	    $(if $(T),-k '$(T)')

# Python cannot load libraries that were built so.
sanitize:
	$(MAKE) test BUILD=build/sanitize PYTEST_FLAGS='-m "not binding"' \
	    CFLAGS='-O1 -g -fno-omit-frame-pointer \
	    -fsanitize=address,undefined -fno-sanitize-recover=all'

# ---- Lint -------------------------------------------------------------------

C_FOLDERS := core backends backends/mpi formats nn nn/kernels nn/kernels/vector spectral \
             sampling aggregation transport include client client/examples server \
             server/engine server/http server/onnx server/pages certify certify/onnx certify/rules \
             cli cli/alone tests tests/support tests/fuzz \
             tests/rig bench bench/ledger
C_FILES := $(wildcard $(C_FOLDERS:%=%/*.c))
H_FILES := $(wildcard $(C_FOLDERS:%=%/*.h))

# The analyzer's default of 225,000 steps for each function takes too long for CI.
ANALYZER_STEPS ?= 40000
ANALYZER = -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_STEPS)

build/tidy/%.ok: %.c $(H_FILES) .clang-tidy $(MESSAGES) | setup-lint
	$(call say,TIDY) clang-tidy --quiet $< -- $(LANGUAGE) $(call isa_flags,base) $(ANALYZER) \
	    > $@ 2>&1 || { cat $@; exit 1; }

.PHONY: lint format
lint: $(C_FILES:%.c=build/tidy/%.ok) | setup-lint setup-python
	@clang-format --dry-run --Werror $(C_FILES) $(H_FILES) && echo 'clang-format: clean'
	$(if $(WERROR),,$(MAKE) test-programs BUILD=build/strict CFLAGS=-O2 WERROR=1)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

format: | setup-lint setup-python
	@clang-format -i $(C_FILES) $(H_FILES)
	.venv/bin/ruff format

# ---- Measurements -----------------------------------------------------------

$(BUILD)/bench/bench: $(call objects,bench/*.c) $(ARCHIVES)
	$(call say,LD) $(LINK) $^ $(LIBS) -o $@

$(BUILD)/obj/bench/peak.o: COMPILE += -ffp-contract=fast

$(BUILD)/bench/ledger.so: $(BUILD)/obj/bench/ledger/ledger.o
	$(call say,LD) $(LINK) -shared $^ -o $@

.PHONY: bench bench-ranks bench-certify bench-finetune bench-attacks bench-privacy accuracy
bench: $(BUILD)/bench/bench $(BUILD)/bench/ledger.so $(BUILD)/refract examples | setup-data setup-peers
	@.venv/bin/python -m bench $(BUILD) $(PARTS)

bench-ranks: $(BUILD)/refract $(BUILD)/librefract-mpi.so | setup-python
	.venv/bin/python -m bench.ranks $<

bench-certify: $(BUILD)/refract $(BUILD)/librefract-mpi.so | setup-data setup-python setup-lirpa
	@.venv/bin/python -m bench.certify $< $(PARTS) --references '$(REFERENCES)'

FINETUNE = PYTHONPATH=python .venv/bin/python -m bench.finetune --out runs/finetune
bench-finetune: all | setup-python
	$(FINETUNE) resnet all --data '$(CIFAR)'
	$(FINETUNE) gpt2 all --data '$(PLAYS)'

accuracy: $(BUILD)/refract | setup-data
	$< sweep bench/accuracy.yaml --out runs/accuracy --resume

bench-attacks bench-privacy: bench-%: $(BUILD)/refract | setup-data
	$< sweep bench/$*.yaml --out runs/$* --resume

-include formats/messages.mk server/pages/pages.mk client/sdk.mk cli/alone/client.mk \
         backends/mpi/mpi.mk backends/cuda/cuda.mk python/python.mk \
         packaging/install.mk packaging/cross.mk experiments/experiments.mk \
         tests/cuda/double.mk tests/fuzz/fuzz.mk tests/rig/rig.mk tests/soak/soak.mk

# ---- Set-up -----------------------------------------------------------------

.PHONY: setup-build setup-data setup-lint setup-lirpa setup-peers setup-python setup-venv docs clean
setup-build:
	@scripts/setup.sh build
setup-data setup-lint setup-lirpa setup-peers setup-python setup-venv: setup-%: setup-build
	@scripts/setup.sh $*

docs: $(BUILD)/refract
	$(BUILD)/refract help --markdown > docs/commands.md

clean:
	rm -rf build

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
