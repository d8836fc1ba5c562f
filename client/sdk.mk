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

# The examples include <refract.h>, as any other program would.
build/tidy/client/examples/%.ok: INCLUDES += -Iinclude

.PHONY: sdk install-sdk cross-check setup-cross
all: sdk
sdk: $(BUILD)/$(SONAME) $(BUILD)/librefract.a
test-programs: sdk $(EXAMPLES)

# The header alone decides what is exported.
$(BUILD)/refract.map: include/refract.h
	$(call say,MAP) { echo '{ global:'; \
	    sed -n 's/^RF_API .*[ *]\(rf_[a-z_]*\)(.*/\1;/p' $<; echo 'local: *; };'; } > $@

$(BUILD)/$(SONAME): $(DEVICE) $(BUILD)/refract.map
	$(call say,LD) $(LINK) -shared -Wl,-soname,$(SONAME),-z,defs,-z,relro,-z,now \
	    -Wl,--gc-sections,--version-script=$(BUILD)/refract.map $(DEVICE) $(SDK_LIBS) -o $@

$(BUILD)/examples/%: client/examples/%.c include/refract.h $(BUILD)/$(SONAME)
	$(call say,CC) $(LINK) -std=c11 -Iinclude $(WARNINGS) $< $(BUILD)/$(SONAME) \
	    -Wl,-rpath,'$$ORIGIN/..' -o $@

install-sdk: sdk
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' include/refract.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/$(SONAME) $(BUILD)/librefract.a
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/librefract.so'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(SDK_VERSION)|' \
	    client/refract.pc.in | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/refract.pc'
