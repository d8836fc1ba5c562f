# The pages are embedded in the program, with Debian's Chart.js. Elsewhere,
# CHART_JS names a copy of its version 3.

CHART_JS ?= /usr/share/javascript/chart.js/chart.min.js

$(BUILD)/obj/server/pages/assets.o: $(wildcard $(addprefix server/pages/*.,html css js) $(CHART_JS))
$(BUILD)/obj/server/pages/assets.o build/tidy/server/pages/assets.ok: \
    LANGUAGE += -DRF_CHART_JS='"$(CHART_JS)"'
