# make sdk         the device library, shared and static
# make install-sdk those, the header and refract.pc, under DESTDIR and PREFIX
# make cross-check a round on an emulated aarch64 device

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

SONAME := librefract.so.0
SDK_VERSION := $(shell sed -n 's/.*define RF_VERSION "\(.*\)"/\1/p' include/refract.h)
SDK_PACKAGES := libcurl libprotobuf-c libxxhash jansson yaml-0.1 zlib
SDK_LIBS = $(shell pkg-config --libs $(SDK_PACKAGES)) -lm -pthread
EXAMPLES := $(patsubst client/%.c,$(BUILD)/%,$(wildcard client/examples/*.c))

# These include <refract.h> and nothing else of ours, as any user would.
C_FILES += tests/sdk/device.c
lint: build/tidy/tests/sdk/device.ok
build/tidy/client/examples/%.ok build/tidy/tests/sdk/%.ok: INCLUDES += -Iinclude
link_user = $(LINK) -std=c11 -Iinclude $(WARNINGS) $< $(BUILD)/$(SONAME) \
            -Wl,-rpath,'$$ORIGIN/$(1)' -o $@

.PHONY: sdk examples install-sdk cross-check setup-cross
all: sdk
sdk: $(BUILD)/$(SONAME) $(BUILD)/librefract.a
examples: $(EXAMPLES)
test-programs: sdk examples $(BUILD)/tests/sdk/device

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

install-sdk: sdk
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' include/refract.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/$(SONAME) $(BUILD)/librefract.a
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/librefract.so'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(SDK_VERSION)|' \
	    -e 's|@LIBDIR@|$(LIBDIR:$(PREFIX)/%=$${prefix}/%)|' \
	    client/refract.pc.in | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/refract.pc'

# ---- aarch64, under emulation -----------------------------------------------

CROSS := build/aarch64
SYSROOT := $(abspath $(CROSS)/sysroot)
EMULATE := qemu-aarch64 -L $(SYSROOT)

setup-cross: setup-build
	@scripts/setup.sh cross

$(CROSS)/sysroot.ok: scripts/sysroot.sh
	$(call say,APT) $< $(SYSROOT) arm64 libcurl4-openssl-dev libprotobuf-c-dev \
	    libxxhash-dev libjansson-dev libyaml-dev zlib1g-dev libcmocka-dev && touch $@

# The kernels' tests, with no more than a device has.
$(BUILD)/tests/sdk/kernels: $(call objects,tests/test_kernels.c tests/support/check.c) \
                            $(call vector_objects,wide) $(BUILD)/librefract.a
	$(call say,LD) $(LINK) $^ $(SDK_LIBS) -lcmocka -o $@

# GCC 12 for aarch64 crashes as it vectorises check_close.
$(CROSS)/obj/tests/support/check.o: CFLAGS += -fno-tree-vectorize

cross-check: $(BUILD)/refract $(CROSS)/sysroot.ok | setup-cross setup-python
	PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
	PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig \
	$(MAKE) $(CROSS)/examples/arrays $(CROSS)/tests/sdk/kernels BUILD=$(CROSS) \
	    ARCH=aarch64 PACKAGES='$(SDK_PACKAGES)' AR=aarch64-linux-gnu-ar \
	    CC='aarch64-linux-gnu-gcc --sysroot=$(SYSROOT)'
	$(EMULATE) $(CROSS)/tests/sdk/kernels
	REFRACT_BUILD=$(BUILD) .venv/bin/python -m tests.sdk.real_server \
	    $(EMULATE) $(abspath $(CROSS)/examples/arrays)
