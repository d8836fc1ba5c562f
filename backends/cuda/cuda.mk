# make cuda       the CUDA module; plain `make` builds it too if it can
# make gpu-check  check and time it on this machine's GPUs
#
# Both need only a C compiler and the CUDA toolkit, so their objects have rules
# of their own, which install nothing and ask nothing of pkg-config.
#
# CUDA_HOME names the toolkit (empty: use none), NCCL_HOME an NCCL outside it,
# and CUDA_ARCHS the architectures, such as '80 90'.

CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(firstword $(realpath \
             $(shell command -v nvcc) /usr/local/cuda/bin/nvcc)))
CUDA_HOME := $(CUDA_HOME)
NVCC := $(if $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc))

# Without a toolkit, the tests still compile the module, with NVIDIA's Python
# packages. Those may be installed after this is read, so the shell finds them.
CUDA_WHEELS := $$(echo .venv/lib/python3*/site-packages/nvidia)
ifneq ($(NVCC),)
# Debian's toolkit is in /usr, which -isystem would put out of its order.
CUDA_CPPFLAGS = $(addprefix -isystem ,$(filter-out /usr/include,\
                $(CUDA_HOME)/include $(NCCL_HOME:%=%/include)))
CUDA_COMPILER := $(NVCC)
else
CUDA_CPPFLAGS = -isystem $(CUDA_WHEELS)/cu13/include -isystem $(CUDA_WHEELS)/nccl/include
CUDA_COMPILER := $(CUDA_WHEELS)/cu13/bin/nvcc
CUDA_SETUP := setup-python
endif

BARE_COMPILE = $(CC) -std=c11 -D_GNU_SOURCE -I. $(WARNINGS) -ffp-contract=off \
               -fno-math-errno -fPIC -fvisibility=hidden -pthread -MMD -MP \
               $(CPPFLAGS) $(CFLAGS)
bare_objects = $(patsubst %.c,$(BUILD)/obj/bare/%.o,$(wildcard $(1)))

$(BUILD)/obj/bare/%.o: %.c Makefile backends/cuda/cuda.mk
	$(call say,CC) $(BARE_COMPILE) -c $< -o $@

$(BUILD)/obj/bare/backends/cuda/%.o: backends/cuda/%.c Makefile backends/cuda/cuda.mk | $(CUDA_SETUP)
	$(call say,CC) $(BARE_COMPILE) $(CUDA_CPPFLAGS) -c $< -o $@

# ---- The module -------------------------------------------------------------

CUDA_HOST_OBJECTS := $(call bare_objects,backends/cuda/*.c backends/collectives.c \
                     core/error.c core/memory.c core/pool.c core/text.c)

# Code for one architecture runs on the later ones of its generation. These are
# the first of each that this nvcc knows; the driver compiles the last one's PTX
# for any that are newer.
CUDA_ARCHS ?= $(filter 60 70 75 80 90 100 120,$(shell $(CUDA_COMPILER) --list-gpu-arch | \
              sed 's/compute_//' | sort -n))
CUDA_TARGETS = $(foreach a,$(CUDA_ARCHS),-gencode arch=compute_$a,code=sm_$a) \
               $(foreach a,$(lastword $(CUDA_ARCHS)),-gencode arch=compute_$a,code=compute_$a)
CUDA_FOLDERS = $(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/lib $(NCCL_HOME:%=%/lib))

$(BUILD)/obj/bare/kernels.o: backends/cuda/kernels.cu backends/cuda/kernels.h backends/cuda/cuda.mk | $(CUDA_SETUP)
	$(call say,NVCC) $(CUDA_COMPILER) -O2 -I. --threads 0 -Wno-deprecated-gpu-targets \
	    $(CUDA_TARGETS) -Xcompiler -fPIC $(NVCCFLAGS) -c $< -o $@

$(BUILD)/librefract-cuda.so: $(CUDA_HOST_OBJECTS) $(BUILD)/obj/bare/kernels.o backends/cuda/exports.map
	$(call say,LD) $(LINK) -shared $(filter %.o,$^) -Wl,--version-script=$(filter %.map,$^) \
	    $(CUDA_FOLDERS:%=-L%) $(foreach f,$(CUDA_FOLDERS),-Xlinker -rpath=$f) \
	    -lcusolver -lcublas -lcudart -lstdc++ -ldl -lm -pthread -o $@

.PHONY: cuda gpu-check
ifneq ($(NVCC),)
all test-programs cuda: $(BUILD)/librefract-cuda.so
else
test-programs: $(CUDA_HOST_OBJECTS) $(BUILD)/obj/bare/kernels.o
cuda:
	@echo 'make: no CUDA toolkit: put nvcc on the PATH, or set CUDA_HOME' >&2; exit 1
endif

# ---- The check on real GPUs -------------------------------------------------

# It links no library that a GPU machine may lack, such as xxHash.
BARE_CORE := $(filter-out core/name_hash.c,$(wildcard core/*.c))

$(BUILD)/gpu-check: $(call bare_objects,bench/gpu/*.c $(BARE_CORE) spectral/*.c \
                    sampling/*.c $(addprefix aggregation/,class_mean.c fold.c muon.c \
                    optimizer.c stack.c updates.c) $(addprefix backends/,array.c \
                    collectives.c module.c reference.c sentry.c threads.c))
	$(call say,LD) $(LINK) $^ -ldl -lm -pthread -o $@

test-programs: $(BUILD)/gpu-check

PYTHON ?= $(firstword $(wildcard .venv/bin/python) python3)
gpu-check: cuda $(BUILD)/gpu-check
	@PYTHON='$(PYTHON)' $(BUILD)/gpu-check $(GPU_CHECK_FLAGS)

# ---- Lint -------------------------------------------------------------------

CUDA_C_FILES := $(wildcard backends/cuda/*.c bench/gpu/*.c)
CUDA_H_FILES := $(wildcard backends/cuda/*.h bench/gpu/*.h)
CUDA_TIDY := $(CUDA_C_FILES:%.c=build/tidy/%.ok)
C_FILES += $(CUDA_C_FILES) backends/cuda/kernels.cu
H_FILES += $(CUDA_H_FILES)

lint: $(CUDA_TIDY)
$(CUDA_TIDY): private LANGUAGE += $(CUDA_CPPFLAGS)
$(CUDA_TIDY): $(CUDA_H_FILES) | $(CUDA_SETUP)
