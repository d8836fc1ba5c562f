# make install         both programs, the SDK, the modules that are built, and the docs
# make install-client  refract-client and the SDK
# make install-sdk     the libraries, the header and refract.pc
# make uninstall       any of those
# make deb             refract and refract-client as Debian packages, in build/dist
# make install-check   those and the README's commands, in a clean Debian 12

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
ifneq ($(filter install install-% uninstall,$(MAKECMDGOALS)),)
ifneq ($(words $(filter /%,$(firstword $(PREFIX)/) $(firstword $(LIBDIR)))),2)
$(error PREFIX and LIBDIR must begin with /; for your home, write $$HOME and not ~)
endif
endif
DIST := $(BUILD)/dist

# $(call put,MODE,FOLDER UNDER THE PREFIX,FILES)
put = install -D -m $(1) -t '$(DESTDIR)$(PREFIX)/$(2)' $(3)

# ---- Made from the option table, by a program that runs on this machine -------

NATIVE ?= $(BUILD)
HELP := $(NATIVE)/help
COMPLETIONS := bash-completion/completions/refract bash-completion/completions/refract-client \
               zsh/site-functions/_refract \
               fish/vendor_completions.d/refract.fish fish/vendor_completions.d/refract-client.fish

ifeq ($(NATIVE),$(BUILD))
$(HELP)/refract.1 $(HELP)/refract-client.1: $(HELP)/refract%1: $(BUILD)/refract
	$(call say,MAN) $< help --man $(patsubst -%.,%,$(filter -%,$*)) > $@

$(COMPLETIONS:%=$(HELP)/%): $(HELP)/%: $(BUILD)/refract
	$(call say,SH) $< help --completion $(firstword $(subst /, ,$(subst -, ,$*))) > $@
endif

.PHONY: help-files
all test-programs help-files: $(addprefix $(HELP)/,refract.1 refract-client.1 $(COMPLETIONS))

# ---- Installing ---------------------------------------------------------------

.PHONY: install install-client install-sdk uninstall
install-sdk: sdk
	$(call put,644,include,include/refract.h)
	$(call put,644,share/doc/refract,LICENSE)
	$(call put,644,share/doc/refract/client/examples,client/examples/*.c)
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/$(SONAME) $(BUILD)/librefract.a
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/librefract.so'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' \
	    -e 's|@LIBDIR@|$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))|' packaging/refract.pc.in | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/refract.pc'
	$(if $(DESTDIR),,[ "$$(id -u)" != 0 ] || ldconfig)

install-client: install-sdk client $(if $(filter $(BUILD),$(NATIVE)),help-files)
	$(call put,755,bin,$(BUILD)/refract-client)
	$(call put,644,share/man/man1,$(HELP)/refract-client.1)
	for x in $(COMPLETIONS); do $(call put,644,share/'"$${x%/*}"',$(HELP)/$$x) || exit; done
	$(call put,644,share/doc/refract,README.md CHANGELOG.md)
	$(call put,644,share/doc/refract/docs,docs/*.md docs/*.png)
	$(call put,644,share/doc/refract/docs/guides,docs/guides/*.md)
	$(call put,644,share/doc/refract/deploy,deploy/*)

install: all install-client
	$(call put,755,bin,$(BUILD)/refract)
	$(call put,644,share/man/man1,$(HELP)/refract.1)
	$(call put,644,share/doc/refract/examples,examples/*.yaml examples/*.py)
	for x in $(BUILD)/librefract-mpi.so $(BUILD)/librefract-cuda.so; do \
	    [ ! -f $$x ] || $(call put,644,lib/refract,$$x) || exit; done

uninstall:
	cd '$(DESTDIR)$(PREFIX)/' && rm -rf bin/refract bin/refract-client include/refract.h \
	    lib/refract share/doc/refract share/man/man1/refract.1 \
	    share/man/man1/refract-client.1 $(COMPLETIONS:%=share/%)
	cd '$(DESTDIR)$(LIBDIR)' && rm -f $(SONAME) librefract.so librefract.a pkgconfig/refract.pc

# ---- Debian packages ----------------------------------------------------------

.PHONY: deb deb-client install-check setup-deb
deb: all deb-client | setup-deb
	+@BUILD=$(BUILD) MAKE='$(MAKE)' packaging/deb.sh refract $(VERSION) $(DIST)

deb-client: client sdk help-files | setup-deb
	+@BUILD=$(BUILD) MAKE='$(MAKE)' packaging/deb.sh refract-client $(VERSION) $(DIST)

install-check: deb
	packaging/check.sh $(DIST)/refract_$(VERSION)_*.deb

setup-deb: setup-build
	@scripts/setup.sh deb
