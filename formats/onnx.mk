# ONNX's messages, which belong to the server's library alone.

ONNX_MESSAGES := $(BUILD)/generated/formats/onnx.pb-c.h
$(ONNX_MESSAGES): formats/onnx.proto | setup-build
	$(call say,PB) protoc-c --c_out=$(BUILD)/generated $<

$(BUILD)/obj/onnx.pb-c.o: $(ONNX_MESSAGES) Makefile
	$(call say,CC) $(COMPILE) -w -c $(ONNX_MESSAGES:.h=.c) -o $@

SERVER += $(BUILD)/obj/onnx.pb-c.o
$(BUILD)/librefract-server.a: $(BUILD)/obj/onnx.pb-c.o

ONNX_USERS := server/onnx/draft.c $(wildcard certify/onnx/*.c)
$(call objects,$(ONNX_USERS)) $(ONNX_USERS:%.c=build/tidy/%.ok): $(ONNX_MESSAGES)
