# make client   refract-client, which needs none of the server's libraries
#
# It shares the option table, so that it takes any run's file. That table names
# the choices and parsers of every command, which lie in the last of these
# sources; the linker drops the rest of them.

CLIENT_PACKAGES := $(SDK_PACKAGES) gnutls libarchive libsodium
CLIENT_SOURCES := cli/alone/*.c \
    $(addprefix cli/,client.c console.c help.c option*.c process.c run_file.c workbench_data.c) \
    $(filter-out $(addprefix formats/,image_jpeg.c image_png.c tensorboard.c),$(wildcard formats/*.c)) \
    transport/listener.c transport/secret.c sampling/*.c \
    aggregation/fold.c aggregation/optimizer.c certify/team.c certify/verify.c \
    $(addprefix server/,crew.c mischief.c probes.c settings.c)

$(BUILD)/refract-client: $(sort $(call objects,$(CLIENT_SOURCES)) $(DEVICE))
	$(call say,LD) $(LINK) -Wl,--gc-sections $^ $(shell pkg-config --libs $(CLIENT_PACKAGES)) \
	    -lcsv -lm -pthread -o $@

.PHONY: client
all test-programs client: $(BUILD)/refract-client
