# The messages of ONNX and TensorBoard, which belong to the server's library alone.

FORMAT_MESSAGES := $(BUILD)/obj/onnx.pb-c.o $(BUILD)/obj/tensorboard.pb-c.o
header_of = $(BUILD)/generated/formats/$(1).pb-c.h

$(call header_of,%): formats/%.proto | setup-build
	$(call say,PB) protoc-c --c_out=$(BUILD)/generated $<

$(FORMAT_MESSAGES): $(BUILD)/obj/%.pb-c.o: $(call header_of,%) Makefile
	$(call say,CC) $(COMPILE) -w -c $(<:.h=.c) -o $@

SERVER += $(FORMAT_MESSAGES)
$(BUILD)/librefract-server.a: $(FORMAT_MESSAGES)

users = $(call objects,$(1)) $(patsubst %.c,build/tidy/%.ok,$(wildcard $(1)))
$(call users,server/onnx/draft.c certify/onnx/*.c): $(call header_of,onnx)
$(call users,formats/tensorboard.c): $(call header_of,tensorboard)
