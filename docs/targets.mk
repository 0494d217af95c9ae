.PHONY: docs docs-pictures

docs: need-go ## Rewrite the generated tables of commands, settings and routes
	go test -vet=off -run '^TestTheReferenceOf\w+IsCurrent$$' \
		./server/cmd/carrel ./server/internal/config ./server/internal/api -update

docs-pictures: build engine ## Take the guide's pictures again
	@$(DEV)/need.sh chromium
	@command -v pngquant >/dev/null || { echo "The pictures are compressed with pngquant: install it, then try again." >&2; exit 1; }
	$(LIVE) cd web && npx playwright test --config pictures/playwright.config.ts
	pngquant --force --strip --nofs --speed 1 --ext .png 128 docs/pictures/*.png
