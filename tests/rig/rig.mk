# The program with tests/rig/rig.c in it, a host of the SDK that runs out of memory, and
# make race   the tests of whatever has threads, under ThreadSanitizer

RIG_WRAPPED := $(WRAPPED) rf_kernels_available
$(BUILD)/tests/rig/refract: $(call objects,cli/*.c tests/rig/rig.c tests/support/fault.c) $(ARCHIVES)
	$(call say,LD) $(LINK) $(RIG_WRAPPED:%=-Wl,--wrap=%) $^ $(LIBS) -o $@
$(BUILD)/tests/rig/host: $(BUILD)/obj/tests/rig/host.o $(BUILD)/$(SONAME)
	$(call say,LD) $(LINK) $^ $(shell pkg-config --libs jansson) -Wl,-rpath,'$$ORIGIN/../..' -o $@
test-programs: $(BUILD)/tests/rig/refract $(BUILD)/tests/rig/host

RACY := test_serve test_launch test_live_page test_engine test_simulator test_pool test_collectives \
        test_spool test_registry test_coordinator test_guard test_privacy
.PHONY: race
race:
	$(MAKE) test BUILD=build/race CFLAGS='-O1 -g -fsanitize=thread' \
	    PYTEST_FLAGS='-m "not binding"' T='$(or $(T),$(subst $() , or ,$(strip $(RACY))))'
