# make python       the two libraries that the Python package loads
# make wheel        the package, in build/dist
# make python-check install that into a scratch environment, and use it

C_FILES += $(wildcard python/native/*.c)
H_FILES += $(wildcard python/native/*.h)
lint: $(patsubst %.c,build/tidy/%.ok,$(wildcard python/native/*.c))

BINDING := $(call objects,python/native/*.c) \
           $(filter-out %/main.o,$(call objects,cli/*.c))

# Where there are archives, the library gets an OpenBLAS of its own, which the
# version script hides. Then no other BLAS of the process can stand in for its
# symbols, and setting it to one thread does not slow a NumPy that uses the
# system's. LAPACK needs Fortran's run time, whose name comes without a compiler.
OWN_BLAS = $(wildcard $(shell $(CC) -print-file-name=liblapacke.a) \
           $(shell pkg-config --variable=libdir openblas)/libopenblas.a)
BINDING_LIBS = $(if $(word 2,$(OWN_BLAS)),$(OWN_BLAS) -l:libgfortran.so.5 \
               $(filter-out -lopenblas -llapacke,$(LIBS)),$(LIBS))

$(BUILD)/librefract-server.so: $(BINDING) $(ARCHIVES) python/native/exports.map
	$(call say,LD) $(LINK) -shared -Wl,-z,defs,-z,relro,-z,now,-z,noexecstack \
	    -Wl,--gc-sections,--version-script=python/native/exports.map \
	    $(BINDING) $(ARCHIVES) $(BINDING_LIBS) -o $@

.PHONY: python wheel python-check
all test-programs python: $(BUILD)/$(SONAME) $(BUILD)/librefract-server.so

wheel: python $(BUILD)/refract | setup-venv
	REFRACT_BUILD=$(BUILD) python/wheel.sh $(DIST)

python-check: wheel
	python/check.sh $(DIST)/refract_fl-$(VERSION)-*.whl
