# make experiments CIFAR=PATH  the studies of docs/experiments.md, then their
#                              tables and plots
#
# FEMNIST, PLAYS and CIFAR100 name the other data; a study whose data
# are not given is left out. SIZE=paper is the published scale, and STUDIES picks
# some by name. An interrupted study goes on where it was.

SIZE ?= small
STUDIES ?= $(basename $(notdir $(wildcard experiments/$(SIZE)/*.yaml)))
STUDY_FOLDER ?= runs/experiments/$(SIZE)

DATA_OF_femnist := FEMNIST
DATA_OF_shakespeare := PLAYS
DATA_OF_cifar-100 := CIFAR100
data_of = $($(or $(DATA_OF_$(1)),CIFAR))
FEASIBLE = $(foreach study,$(STUDIES),$(if $(call data_of,$(study)),$(study)))

define conduct
$(BUILD)/refract sweep experiments/$(SIZE)/$(1).yaml --data '$(call data_of,$(1))' \
    --out '$(STUDY_FOLDER)/$(1)' --resume $(SWEEP_FLAGS)

endef

.PHONY: experiments
experiments: $(BUILD)/refract | setup-python
	$(if $(strip $(FEASIBLE)),,$(error no study of size $(SIZE) has its data; give CIFAR=PATH))
	$(foreach study,$(FEASIBLE),$(call conduct,$(study)))
	.venv/bin/python -m experiments.report '$(STUDY_FOLDER)'

# make suite DATA=FOLDER  the twelve jobs of docs/suite.md, then their report
# make suite-report       the report on whatever has finished; it runs nothing
#
# JOBS and ARMS pick some, and ROUNDS and SEEDS make a short trial. A job whose
# data are missing is left out. An interrupted suite goes on where it was.

SUITE_FOLDER ?= runs/suite

suite_flag = $(if $($(2)),--$(1) '$($(2))')
SUITE = .venv/bin/python -m experiments.suite --out '$(SUITE_FOLDER)' \
        $(call suite_flag,rounds,ROUNDS) $(call suite_flag,seeds,SEEDS)

.PHONY: suite suite-report
suite: $(BUILD)/refract python | setup-data setup-python
	@$(SUITE) --build '$(BUILD)' $(call suite_flag,data,DATA) \
	    $(call suite_flag,fashion,FASHION) $(call suite_flag,jobs,JOBS) \
	    $(call suite_flag,arms,ARMS) $(call suite_flag,cores,CORES)

suite-report: | setup-python
	@$(SUITE) --report
