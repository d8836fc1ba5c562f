# make client   refract-client, which needs none of the server's libraries
#
# It shares the option table, so that it takes any run's file. That table names
# the choices and parsers of every command, which are the last of these sources.

CLIENT_PACKAGES := $(SDK_PACKAGES) gnutls libarchive libsodium
CLIENT_SOURCES := cli/alone/*.c \
    $(addprefix cli/,client.c console.c help.c option*.c process.c run_file.c workbench_data.c workbench_partition.c) \
    $(filter-out $(addprefix formats/,image_jpeg.c image_png.c tensorboard.c),$(wildcard formats/*.c)) \
    transport/listener.c transport/secret.c sampling/*.c \
    aggregation/names.c certify/names.c server/names.c server/processors.c

$(BUILD)/refract-client: $(sort $(call objects,$(CLIENT_SOURCES)) $(DEVICE))
	$(call say,LD) $(LINK) -Wl,--gc-sections $^ $(shell pkg-config --libs $(CLIENT_PACKAGES)) \
	    -lcsv -lm -pthread -o $@

.PHONY: client
all test-programs client: $(BUILD)/refract-client
