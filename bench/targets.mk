.PHONY: bench bench-go test-bench lint-bench

BENCH ?= .
PEERS := $(CURDIR)/.dev/tools/bench

# Only the figures go to standard output. The harness is static, since a copy of it runs in a sandbox.
bench: ## Measure Carrel beside ttyd, Traefik and code-server; ARGS=--help lists the flags
	@$(MAKE) --no-print-directory build engine >&2
	@$(DEV)/need.sh chromium
	@bench/peers.sh "$(PEERS)"
	@$(GO) build -o .dev/tools/compare ./bench/compare
	@$(LIVE) BENCH_PEERS="$(PEERS)" exec .dev/tools/compare $(ARGS)

bench-go: build engine ## Run the Go benchmarks that match BENCH
	$(LIVE) go test -p 1 -run '^$$' -bench '$(BENCH)' -benchmem -timeout 60m $(PKGS)

test: test-bench
test-bench: need-go
	go test ./bench/...

lint: lint-bench
lint-bench: web-deps
	cd web && npx biome check --error-on-warnings --config-path=. ../bench/compare/browser.mjs

SCRIPTS += bench/peers.sh
