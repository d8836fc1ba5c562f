# make soak: the long tests. They need 16 GB of memory and 10 GB of disk.

.PHONY: soak
soak: $(BUILD)/refract $(BUILD)/tests/rig/refract | setup-data setup-python
	@REFRACT_BUILD=$(BUILD) .venv/bin/pytest -s $(wildcard tests/soak/soak_*.py) \
	    $(if $(T),-k '$(T)')
