.PHONY: test-compose

test-compose: build engine $(call FIXTURE,vite) ## Bring up what "carrel setup" writes, and test it through Traefik
	@$(DEV)/need.sh chromium
	@deploy/compose/tools.sh .dev/tools/compose
	$(LIVE) deploy/compose/isolated.sh "$(CURDIR)/.dev/tools/compose/bin" \
		sh -c 'cd web && exec npx playwright test --config src/deploy $(ARGS)'
