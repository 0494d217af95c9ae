.PHONY: test-compose

test-compose: build engine $(call FIXTURE,vite) ## Bring up what "carrel setup" writes, and test it through Traefik
	@$(DEV)/need.sh chromium
	@deploy/compose/tools.sh .dev/tools/compose
	@mkdir -p .dev/results
	$(LIVE) deploy/compose/isolated.sh "$(CURDIR)/.dev/tools/compose/bin" env PLAYWRIGHT_JSON_OUTPUT_FILE="$(call REPORT,$@)" \
		sh -c 'cd web && exec npx playwright test --config src/deploy $(ARGS)'
