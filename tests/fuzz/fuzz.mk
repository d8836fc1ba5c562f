# make fuzz     each decoder under libFuzzer, for FUZZ_SECONDS
#
# Every run starts from fresh seeds. An input that fails is left in build/fuzz,
# and `build/fuzz/fuzz_TARGET FILE` replays it.

FUZZ_SECONDS ?= 5
FUZZ_SEED ?= 1
FUZZ_TARGETS ?= $(FUZZ_DECODERS) $(FUZZ_PARSERS)

FUZZ_BUILD := build/fuzz
FUZZ_CFLAGS := -O1 -g -fno-omit-frame-pointer \
               -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_OPTIONS = -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) \
               -max_len=40000 -timeout=10 -malloc_limit_mb=64
FUZZ_SOURCES := tests/fuzz/harness.c client/orders.c server/holdout.c server/scores.c \
    $(addprefix core/,dtype.c error.c file.c keep.c memory.c metrics.c model.c plan.c \
                      name_hash.c random.c tensor.c text.c) \
    $(addprefix formats/,dataset.c json.c scaling.c source.c yaml.c) \
    $(addprefix nn/,architecture.c arena.c builtin.c graph.c initialize.c \
                    names.c network.c program.c) \
    $(addprefix transport/,frames.c manifest.c outline.c parcel_receive.c \
                            parcel_send.c protocol.c sums.c)
FUZZ_LIBS = $(shell pkg-config --libs jansson yaml-0.1 zlib libprotobuf-c libxxhash) -lm

# The parsers of files are in tests/fuzz/parsers, one to a target.
FUZZ_DECODERS := messages sink update shard
FUZZ_PARSERS := $(basename $(notdir $(wildcard tests/fuzz/parsers/*.c)))
C_FILES += $(wildcard tests/fuzz/parsers/*.c)
lint: $(FUZZ_PARSERS:%=build/tidy/tests/fuzz/parsers/%.ok)

$(BUILD)/formats.a: $(call objects,core/*.c formats/*.c certify/onnx/*.c \
                    $(filter nn/%,$(FUZZ_SOURCES))) $(BUILD)/obj/onnx.pb-c.o
	$(call say,AR) rm -f $@; $(AR) rcs $@ $^

$(FUZZ_PARSERS:%=$(BUILD)/fuzz_%): $(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/parsers/%.o \
                                   $(BUILD)/obj/tests/fuzz/scratch.o $(BUILD)/formats.a
	$(call say,LD) $(LINK) $^ $(LIBS) -o $@

$(BUILD)/fuzz_update $(BUILD)/fuzz_shard: $(BUILD)/obj/tests/fuzz/mutator.o
$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/%.o $(call objects,$(FUZZ_SOURCES)) \
                 $(BUILD)/obj/refract.pb-c.o
	$(call say,LD) $(LINK) $^ $(FUZZ_LIBS) -o $@

.PHONY: fuzz setup-fuzz
fuzz: | setup-build setup-fuzz setup-python
	@.venv/bin/python -m tests.fuzz.seeds $(FUZZ_BUILD)/seeds
	@$(MAKE) $(FUZZ_TARGETS:%=$(FUZZ_BUILD)/fuzz_%) BUILD=$(FUZZ_BUILD) CC=clang \
	    CFLAGS='$(FUZZ_CFLAGS)'
	@for target in $(FUZZ_TARGETS); do \
	    at=$(FUZZ_BUILD)/$$target; rm -rf $$at.corpus; mkdir $$at.corpus; \
	    [ ! -d $(FUZZ_BUILD)/seeds/$$target ] || cp $(FUZZ_BUILD)/seeds/$$target/* $$at.corpus; \
	    $(FUZZ_BUILD)/fuzz_$$target $(FUZZ_OPTIONS) -artifact_prefix=$$at- \
	        $$at.corpus > $$at.log 2>&1 || { tail -n 80 $$at.log; exit 1; }; \
	    printf '  FUZZ %-11s%s\n' $$target "$$(grep DONE $$at.log)"; \
	done

setup-fuzz:
	@scripts/setup.sh fuzz
