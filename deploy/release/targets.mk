RELEASE := deploy/release
DIST ?= dist

NFPM := .dev/tools/nfpm-v2.48.0/nfpm
ACTIONLINT := .dev/tools/actionlint-v1.7.12/actionlint
GOVULNCHECK := .dev/tools/govulncheck-v1.10.0/govulncheck
GRYPE := .dev/tools/grype-v0.121.3/grype
$(NFPM): PACKAGE := github.com/goreleaser/nfpm/v2/cmd/nfpm
$(ACTIONLINT): PACKAGE := github.com/rhysd/actionlint/cmd/actionlint
$(GOVULNCHECK): PACKAGE := golang.org/x/vuln/cmd/govulncheck
$(GRYPE): PACKAGE := github.com/anchore/grype/cmd/grype

SCRIPTS += $(addprefix $(RELEASE)/deb/,postinst prerm postrm)
SHARE = $(DESTDIR)$(PREFIX)/share

.PHONY: dist install-extras test-release test-vm lint-workflow scan-go scan-npm scan-image

dist: build $(NFPM) ## Build the archives, Debian packages, SBOM and checksums in DIST
	$(DEV)/locked.sh go run ./$(RELEASE)/pack -version '$(VERSION)' -nfpm $(NFPM) -out "$(DIST)"

install: install-extras

install-extras: build
	install -d "$(SHARE)/bash-completion/completions" "$(SHARE)/zsh/site-functions" "$(SHARE)/fish/vendor_completions.d"
	umask 022 && bin/carrel completion bash >"$(SHARE)/bash-completion/completions/carrel"
	umask 022 && bin/carrel completion zsh >"$(SHARE)/zsh/site-functions/_carrel"
	umask 022 && bin/carrel completion fish >"$(SHARE)/fish/vendor_completions.d/carrel.fish"

test-release: engine ## Build a release of the last commit, install it in each way, and run it
	@$(RELEASE)/need.sh
	$(LIVE) go test -count=1 -timeout 40m -tags full ./$(RELEASE)/...

test-vm: dist ## Test the Debian package, its units and the AppArmor profile in a virtual machine
	$(RELEASE)/vm.sh "$(DIST)"/carrel_*_amd64.deb

lint-workflow: need-go $(ACTIONLINT)
	@$(DEV)/need.sh shellcheck
	$(ACTIONLINT)

scan-go: need-go $(GOVULNCHECK) ## Look for known vulnerabilities in the Go code that Carrel calls
	CGO_ENABLED=0 $(GOVULNCHECK) ./server/cmd/...

scan-npm: need-node ## Look for them in the IDE's npm packages
	cd web && npm audit --audit-level=high

scan-image: engine $(GRYPE) ## Look for critical ones, that have a fix, in the default image
	$(LIVE) GRYPE_CHECK_FOR_APP_UPDATE=false $(GRYPE) docker:carrel-sandbox:latest --only-fixed --fail-on critical

# A tool's version ends the name of its folder.
$(NFPM) $(ACTIONLINT) $(GOVULNCHECK) $(GRYPE):
	GOBIN="$(CURDIR)/$(@D)" $(GO) install $(PACKAGE)@$(patsubst $(@F)-%,%,$(notdir $(@D)))
