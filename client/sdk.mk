# make sdk         the device library, shared and static

SONAME := librefract.so.0
VERSION := $(shell sed -n 's/.*define RF_VERSION "\(.*\)"/\1/p' include/refract.h)
SDK_PACKAGES := libcurl libprotobuf-c libxxhash jansson yaml-0.1 zlib
SDK_LIBS = $(shell pkg-config --libs $(SDK_PACKAGES)) -lm -pthread
EXAMPLES := $(patsubst client/%.c,$(BUILD)/%,$(wildcard client/examples/*.c))

# These include <refract.h> and nothing else of ours, as any user would.
C_FILES += tests/sdk/device.c
lint: build/tidy/tests/sdk/device.ok
build/tidy/client/examples/%.ok build/tidy/tests/sdk/%.ok: INCLUDES += -Iinclude
link_user = $(LINK) -std=c11 -Iinclude $(WARNINGS) $< $(BUILD)/$(SONAME) \
            -Wl,-rpath,'$$ORIGIN/$(1)' -o $@

.PHONY: sdk examples
all: sdk
sdk: $(BUILD)/$(SONAME) $(BUILD)/librefract.a
examples: $(EXAMPLES)
test-programs: sdk examples $(BUILD)/tests/sdk/device

# Talking to the server and reading an architecture take no time worth code size,
# which firmware counts.
$(call objects,client/*.c core/predictions.c nn/architecture.c nn/graph.c nn/names.c \
    transport/http_client*.c transport/manifest.c transport/outline.c transport/sums.c): COMPILE += -Os

# The header alone decides what is exported.
$(BUILD)/refract.map: include/refract.h
	$(call say,MAP) { echo '{ global:'; \
	    sed -n 's/^RF_API .*[ *]\(rf_[a-z_]*\)(.*/\1;/p' $<; echo 'local: *; };'; } > $@

$(BUILD)/$(SONAME): $(DEVICE) $(BUILD)/refract.map
	$(call say,LD) $(LINK) -shared -Wl,-soname,$(SONAME),-z,defs,-z,relro,-z,now \
	    -Wl,--gc-sections,--version-script=$(BUILD)/refract.map $(DEVICE) $(SDK_LIBS) -o $@

$(BUILD)/examples/%: client/examples/%.c $(BUILD)/$(SONAME)
	$(call say,CC) $(call link_user,..)

$(BUILD)/tests/sdk/%: tests/sdk/%.c $(BUILD)/$(SONAME)
	$(call say,CC) $(call link_user,../..) -D_GNU_SOURCE
