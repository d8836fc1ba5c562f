# make deb-arm64, make deb-armhf  refract-client and the SDK for a Raspberry Pi
# make cross-check                both packages in a real round, under qemu-user
#
# Each builds in build/ARCHITECTURE, against Debian's libraries for it.

CROSS_ARCHITECTURES := arm64 armhf
triplet_arm64 := aarch64-linux-gnu
triplet_armhf := arm-linux-gnueabihf
qemu_arm64 := qemu-aarch64
qemu_armhf := qemu-arm

# These are for recipes, in which $* is the architecture.
sysroot = $(abspath build/$*/sysroot)
emulate = $(qemu_$*) -L $(sysroot)
cross_make = env PKG_CONFIG_SYSROOT_DIR=$(sysroot) \
    PKG_CONFIG_LIBDIR=$(sysroot)/usr/lib/$(triplet_$*)/pkgconfig \
    $(MAKE) BUILD=build/$* NATIVE=$(BUILD) ARCH=$* PACKAGES=libcurl \
    AR=$(triplet_$*)-ar CC=$(triplet_$*)-gcc SYSROOT=$(sysroot)

build/%/sysroot.ok: packaging/sysroot.sh packaging/cross.mk
	$(call say,APT) $< $(sysroot) $* libcurl4-openssl-dev libprotobuf-c-dev libxxhash-dev \
	    libjansson-dev libyaml-dev zlib1g-dev libarchive-dev libcsv-dev libsodium-dev \
	    libgnutls28-dev libcmocka-dev && touch $@

# The kernels' tests, with no more than a device has.
$(BUILD)/tests/sdk/kernels: $(call objects,tests/test_kernels.c tests/support/check.c) \
                            $(call vector_objects,wide) $(BUILD)/librefract.a
	$(call say,LD) $(LINK) $^ $(SDK_LIBS) -lcmocka -o $@

# GCC 12 for aarch64 crashes as it vectorises check_close.
build/arm64/obj/tests/support/check.o: CFLAGS += -fno-tree-vectorize

.PHONY: cross-check setup-cross $(foreach x,deb- cross-check-,$(CROSS_ARCHITECTURES:%=$(x)%))
$(CROSS_ARCHITECTURES:%=deb-%): deb-%: build/%/sysroot.ok client sdk help-files | setup-cross setup-deb
	+@NATIVE=$(BUILD) MAKE='$(cross_make)' packaging/deb.sh refract-client $(VERSION) $(DIST) $*

cross-check: $(CROSS_ARCHITECTURES:%=cross-check-%)
$(CROSS_ARCHITECTURES:%=cross-check-%): cross-check-%: deb-% | setup-python
	+@$(cross_make) build/$*/examples/arrays build/$*/tests/sdk/kernels
	$(emulate) build/$*/tests/sdk/kernels
	rm -rf build/$*/package && dpkg -x $(DIST)/refract-client_$(VERSION)_$*.deb build/$*/package
	REFRACT_BUILD=$(BUILD) .venv/bin/python -m tests.sdk.real_server '$(emulate)' \
	    $(abspath build/$*/examples/arrays build/$*/package/usr/bin/refract-client)

setup-cross: setup-build
	@scripts/setup.sh cross
